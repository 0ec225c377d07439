// Two numbered layers and a sum: the smallest model that takes dp, pp and mp.
func.func @main(
    %w0: tensor<12x4xf32> {dist.name = "layers.0.weight", dist.role = "parameter", dist.init = {mean = 0.0, deviation = 0.5}},
    %w1: tensor<6x12xf32> {dist.name = "layers.1.weight", dist.role = "parameter", dist.init = {mean = 0.0, deviation = 0.5}},
    %x: tensor<16x4xf32> {dist.name = "x"}) -> (tensor<f32> {dist.name = "loss"}) {
  %0 = nn.matmul "bk,nk->bn" %x, %w0 {nn.module = "layers.0"} : (tensor<16x4xf32>, tensor<12x4xf32>) -> tensor<16x12xf32>
  %1 = nn.tanh %0 {nn.module = "layers.0"} : tensor<16x12xf32>
  %2 = nn.matmul "bk,nk->bn" %1, %w1 {nn.module = "layers.1"} : (tensor<16x12xf32>, tensor<6x12xf32>) -> tensor<16x6xf32>
  %3 = nn.mul %2, %2 : tensor<16x6xf32>
  %4 = nn.reduce sum %3 over [0, 1] : tensor<16x6xf32> -> tensor<f32>
  return %4 : tensor<f32>
}
