// RUN: %{compact-opt} %s --nn-accumulate | FileCheck %s --match-full-lines
// The gradient is added to an accumulator, and the optimizer is gone.
module attributes {nn.optimizer = "{\"type\": \"sgd\", \"lr\": 0.1}"} {
  func.func @main(%w: tensor<f32> {dist.name = "w", dist.role = "parameter", dist.accumulation = "add"})
      -> (tensor<f32>, tensor<f32> {dist.gradient_of = "w"}) {
    %loss = nn.exp %w : tensor<f32>
    return %loss, %loss : tensor<f32>, tensor<f32>
  }
}

// CHECK{LITERAL}: #after = #dist.place<after>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<f32> {dist.accumulation = "add", dist.name = "w", dist.role = "parameter"}, %arg1: tensor<f32> {dist.gradient_of = "w", dist.name = "accumulator.w", dist.role = "state"}) -> (tensor<f32>, tensor<f32> {dist.updates = 1 : i64}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.exp %arg0 : tensor<f32>
// CHECK-NEXT{LITERAL}:     %1 = nn.add %arg1, %0 {dist.place = #after} : tensor<f32>
// CHECK-NEXT{LITERAL}:     return %0, %1 : tensor<f32>, tensor<f32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
