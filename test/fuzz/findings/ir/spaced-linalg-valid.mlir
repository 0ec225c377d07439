!row = tensor<4xf32>
func.func @main(%x: !row, %y: tensor<f32>) -> (tensor<f32>, tensor<8xf32>) {
  %0 = linalg.reduce { arith.addf {fastmath = #arith.fastmath<none>} } // of all
      ins ( %x : !row ) outs ( %y : tensor <f32> ) dimensions = [0]
  %1 = tensor.concat dim ( 0 ) %x, %x : (!row, !row) -> tensor<8xf32>
  return %0, %1 : tensor<f32>, tensor<8xf32>
}
