// RUN: dist-opt %s --split-input-file --verify-diagnostics --nn-autodiff | FileCheck %s

// A matmul gives one matmul for its input, in phase I, and one for its weight, in phase W.
// An input and a frozen weight get no gradient.
// CHECK-LABEL: func.func @main
// CHECK-SAME:  -> (tensor<f32>, tensor<4x6xf32> {dist.gradient_of = "a", dist.name = "gradient.a"}, tensor<6x3xf32> {dist.gradient_of = "b", dist.name = "gradient.b"})
// CHECK:       %[[HIDDEN:.+]] = nn.matmul "bk,kn->bn" %arg3, %arg0
// CHECK:       nn.matmul {{.*}}%arg2 {dist.place = #dist.place<I>} {{.*}} -> tensor<8x3xf32>
// CHECK-DAG:   %[[DH:.+]] = nn.matmul {{.*}}%arg1 {dist.place = #dist.place<I>} {{.*}} -> tensor<8x6xf32>
// CHECK-DAG:   %[[DB:.+]] = nn.matmul {{.*}}%[[HIDDEN]]{{.*}}#dist.place<W>} {{.*}} -> tensor<6x3xf32>
// CHECK-NEXT:  %[[DA:.+]] = nn.matmul {{.*}}%[[DH]]{{.*}}#dist.place<W>} {{.*}} -> tensor<4x6xf32>
// CHECK-NEXT:  return %{{.+}}, %[[DA]], %[[DB]] :
func.func @main(%a: tensor<4x6xf32> {dist.name = "a", dist.role = "parameter"},
                %b: tensor<6x3xf32> {dist.name = "b", dist.role = "parameter"},
                %c: tensor<3x2xf32> {dist.name = "c", dist.role = "frozen"},
                %x: tensor<8x4xf32>) -> tensor<f32> {
  %0 = nn.matmul "bk,kn->bn" %x, %a : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  %1 = nn.matmul "bk,kn->bn" %0, %b : (tensor<8x6xf32>, tensor<6x3xf32>) -> tensor<8x3xf32>
  %2 = nn.matmul "bk,kn->bn" %1, %c : (tensor<8x3xf32>, tensor<3x2xf32>) -> tensor<8x2xf32>
  %3 = nn.reduce sum %2 over [0, 1] : tensor<8x2xf32> -> tensor<f32>
  return %3 : tensor<f32>
}

// -----

// The gradients of two uses are added, and a split point is mirrored between them.
// CHECK-LABEL: func.func @main
// CHECK:       dist.split_point{{$}}
// CHECK:       %[[LATE:.+]] = nn.mul {{.*}}#dist.place<W>
// CHECK-NEXT:  dist.split_point backward
// CHECK-NEXT:  %[[EARLY:.+]] = nn.mul {{.*}}#dist.place<W>
// CHECK-NEXT:  %[[SUM:.+]] = nn.add %[[LATE]], %[[EARLY]]
// CHECK-NEXT:  return %{{.+}}, %[[SUM]] :
func.func @main(%w: tensor<f32> {dist.name = "w", dist.role = "parameter"}, %x: tensor<f32>) -> tensor<f32> {
  %0 = nn.mul %x, %w : tensor<f32>
  dist.split_point
  %1 = nn.mul %0, %w : tensor<f32>
  return %1 : tensor<f32>
}

// -----

// A parameter that is unused, or behind a stop_gradient, has no gradient.
// CHECK-LABEL: func.func @main
// CHECK-SAME:  -> (tensor<f32>, tensor<f32> {dist.gradient_of = "used", dist.name = "gradient.used"}) {
func.func @main(%used: tensor<f32> {dist.name = "used", dist.role = "parameter"},
                %stopped: tensor<f32> {dist.name = "stopped", dist.role = "parameter"},
                %unused: tensor<f32> {dist.name = "unused", dist.role = "parameter"}) -> tensor<f32> {
  %0 = nn.stop_gradient %stopped : tensor<f32>
  %1 = nn.mul %used, %0 : tensor<f32>
  return %1 : tensor<f32>
}

// -----

// A constraint shards the gradient like the value, and a pinned one leaves it alone.
// CHECK-LABEL: func.func @main
// CHECK:       nn.reduce
// CHECK:       %[[SHARDED:.+]] = dist.constraint %{{.+}} to <#mesh, [{x}]> {dist.place
// CHECK-NEXT:  return %{{.+}}, %[[SHARDED]] :
#mesh = #dist.mesh<x = 2>
func.func @main(%w: tensor<4xf32> {dist.name = "w", dist.role = "parameter"}) -> tensor<f32> {
  %0 = dist.constraint %w to <#mesh, [{}]> pinned : tensor<4xf32>
  %1 = dist.constraint %0 to <#mesh, [{x}]> : tensor<4xf32>
  %2 = nn.reduce sum %1 over [0] : tensor<4xf32> -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

// expected-error @below {{the program's first result must be its loss: a tensor of one float}}
func.func @main(%w: tensor<4xf32> {dist.name = "w", dist.role = "parameter"}) -> tensor<4xf32> {
  return %w : tensor<4xf32>
}

// -----

// expected-error @below {{there is nothing to train}}
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// -----

// expected-error @below {{this parameter has no name; run dist-apply-plan first}}
func.func @main(%w: tensor<f32> {dist.role = "parameter"}) -> tensor<f32> {
  return %w : tensor<f32>
}

// -----

func.func @main(%w: tensor<f32> {dist.name = "w", dist.role = "parameter"}) -> tensor<f32> {
  // expected-error @below {{math.atan has no gradient, but the loss depends on a parameter through it}}
  %0 = math.atan %w : tensor<f32>
  return %0 : tensor<f32>
}

// -----

// In an unrolled loop, each iteration would drop the same elements.
func.func @main(%w: tensor<f32> {dist.name = "w", dist.role = "parameter"}) -> tensor<f32> {
  %0 = nn.for 2 (%w) : (tensor<f32>) -> tensor<f32> {
  ^body(%a: tensor<f32>):
    // expected-error @+1 {{cannot be drawn in a loop or a branch}}
    %1 = nn.dropout %a rate 0.5 stream 0 : tensor<f32>
    nn.yield %1 : tensor<f32>
  }
  return %0 : tensor<f32>
}

// -----

// expected-error @+1 {{"optimizer.loss_scale" is the compiler's own state, which is a 'tensor<f32>'}}
func.func @main(%scale: tensor<3xf32> {dist.name = "optimizer.loss_scale", dist.role = "state"}) {
  return
}

// -----

// expected-error @+1 {{"optimizer.step" counts the steps, so a result must update it}}
func.func @main(%step: tensor<i64> {dist.name = "optimizer.step", dist.role = "state"}) {
  return
}
