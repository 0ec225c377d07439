// RUN: dist-opt %s --split-input-file --verify-diagnostics --nn-autodiff --nn-accumulate --nn-optimizer | FileCheck %s

// The update takes the sum of both gradients, and the accumulator starts again.
// CHECK-LABEL: func.func @main
// CHECK-SAME: %[[SUM:arg[0-9]+]]: tensor<f32> {dist.gradient_of = "w", dist.name = "accumulator.w", dist.role = "state"}
// CHECK: %[[ZERO:[0-9]+]] = nn.constant {{.*}} dense<0.000000e+00> : tensor<f32>
// CHECK: nn.add %[[SUM]],
// CHECK: return %{{[0-9]+}}, %[[ZERO]],
module attributes {nn.optimizer = #nn.optimizer<{type = "sgd", lr = 0.1}>} {
  func.func @main(%w: tensor<f32> {dist.name = "w", dist.role = "parameter", dist.accumulation = "apply"})
      -> tensor<f32> {
    %loss = nn.exp %w : tensor<f32>
    return %loss : tensor<f32>
  }
}

// -----

module attributes {nn.optimizer = #nn.optimizer<{type = "sgd", lr = 0.1}>} {
  // expected-error @below {{either adds to its accumulated gradients or applies them}}
  func.func @main(%v: tensor<f32> {dist.name = "v", dist.role = "parameter", dist.accumulation = "add"},
                  %w: tensor<f32> {dist.name = "w", dist.role = "parameter", dist.accumulation = "apply"})
      -> tensor<f32> {
    %loss = nn.mul %v, %w : tensor<f32>
    return %loss : tensor<f32>
  }
}
