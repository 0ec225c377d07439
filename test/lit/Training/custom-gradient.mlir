// RUN: dist-opt %s --nn-autodiff --split-input-file --verify-diagnostics | FileCheck %s

// The body replaces the gradient of the floor, and reads the saved tensor.
// CHECK-LABEL: @main
// CHECK: %[[FLOOR:.*]] = nn.floor %arg0
// CHECK-NOT: nn.custom_gradient
// CHECK: nn.reduce sum %[[FLOOR]]
// CHECK: %[[INCOMING:.*]] = nn.broadcast
// CHECK: %[[OWN:.*]] = nn.min %[[INCOMING]], %arg1 {dist.place = #dist.place<W>}
// CHECK: return %{{.*}}, %[[OWN]]
func.func @main(%w: tensor<4xf32> {dist.name = "w", dist.role = "parameter"}, %limit: tensor<4xf32>) -> tensor<f32> {
  %0 = nn.floor %w : tensor<4xf32>
  %1 = nn.custom_gradient (%0, %w, %limit) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {
  ^backward(%gradient: tensor<4xf32>, %most: tensor<4xf32>):
    %clipped = nn.min %gradient, %most : tensor<4xf32>
    nn.yield %clipped : tensor<4xf32>
  }
  %loss = nn.reduce sum %1 over [0] : tensor<4xf32> -> tensor<f32>
  return %loss : tensor<f32>
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a body that yields a gradient for each input}}
  %0 = nn.custom_gradient (%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^backward(%gradient: tensor<4xf32>):
    nn.yield %gradient : tensor<4xf32>
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a body whose arguments are the results' gradients and the saved tensors}}
  %0 = nn.custom_gradient (%x, %x, %x) : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32> {
  ^backward(%gradient: tensor<4xf32>):
    nn.yield %gradient : tensor<4xf32>
  }
  return
}
