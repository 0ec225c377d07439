func.func @main(%x: tensor<4xf32>, %y: tensor<f32>, %s: f32) {
  %0 = linalg.map { arith.negf } ins(%s : f32) outs(%x : tensor<4xf32>)
  return
}
