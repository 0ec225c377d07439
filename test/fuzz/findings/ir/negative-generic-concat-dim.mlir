func.func @main(%x: tensor<4xf32>) {
  %0 = "tensor.concat"(%x, %x) <{dim = -1 : i64}> : (tensor<4xf32>, tensor<4xf32>) -> tensor<8xf32>
  return
}
