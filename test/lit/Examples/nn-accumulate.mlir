// RUN: %{compact-opt} %s --nn-accumulate | FileCheck %s --match-full-lines
// The gradient is added to an accumulator, and the optimizer is gone.
module attributes {nn.optimizer = "{\"type\": \"sgd\", \"lr\": 0.1}"} {
  func.func @main(%w: tensor<f32> {dist.name = "w", dist.role = "parameter", dist.accumulation = "add"})
      -> (tensor<f32>, tensor<f32> {dist.gradient_of = "w"}) {
    %loss = nn.exp %w : tensor<f32>
    return %loss, %loss : tensor<f32>, tensor<f32>
  }
}
