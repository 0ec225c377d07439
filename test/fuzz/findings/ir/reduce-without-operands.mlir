func.func @main(%x: tensor<4xf32>, %y: tensor<f32>, %s: f32) {
  %0 = linalg.reduce { arith.addf } dimensions = [0]
  return
}
