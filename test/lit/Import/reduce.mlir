// RUN: dist-opt %s --import-stablehlo --canonicalize --split-input-file --verify-diagnostics | FileCheck %s

// Neighbours are combined in threes and then in pairs, and the initial value goes first.
// CHECK:      %[[A:.*]] = nn.slice %arg0 from [0] by [3]
// CHECK-NEXT: %[[B:.*]] = nn.slice %arg0 from [1] by [3]
// CHECK-NEXT: %[[AB:.*]] = nn.mul %[[A]], %[[B]]
// CHECK-NEXT: %[[C:.*]] = nn.slice %arg0 from [2] by [3]
// CHECK-NEXT: %[[ABC:.*]] = nn.mul %[[AB]], %[[C]]
// CHECK-NEXT: nn.slice %[[ABC]] from [0] by [2]
// CHECK:      nn.mul %arg1,
!s = tensor<f32>
func.func @main(%a: tensor<6xf32>, %b: !s) -> !s {
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.multiply"(%x, %y) : (!s, !s) -> !s
    "stablehlo.return"(%r) : (!s) -> ()
  }) : (tensor<6xf32>, !s) -> !s
  return %0 : !s
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{has too few bodies}}
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> : (tensor<4xf32>, !s) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{needs a body that takes two scalars for each result}}
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: tensor<4xf32>):
    "stablehlo.return"(%x) : (tensor<4xf32>) -> ()
  }) : (tensor<4xf32>, !s) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{only with a straight-line body on scalars, not with this stablehlo.reshape}}
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.reshape"(%x) : (!s) -> tensor<1xf32>
    "stablehlo.return"(%x) : (!s) -> ()
  }) : (tensor<4xf32>, !s) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{has a body whose nn.mul is not supported}}
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = nn.mul %x, %y : !s
    "stablehlo.return"(%r) : (!s) -> ()
  }) : (tensor<4xf32>, !s) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{has a body whose stablehlo.multiply has results whose types do not follow}}
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.multiply"(%x, %y) : (!s, !s) -> tensor<i1>
    "stablehlo.return"(%r) : (tensor<i1>) -> ()
  }) : (tensor<4xf32>, !s) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{has a body whose arguments do not fit its operands}}
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: tensor<i1>):
    "stablehlo.return"(%x) : (!s) -> ()
  }) : (tensor<4xf32>, !s) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{has a body whose results do not fit its arguments}}
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.compare"(%x, %y) <{comparison_direction = #stablehlo<comparison_direction LT>}> : (!s, !s) -> tensor<i1>
    "stablehlo.return"(%r) : (tensor<i1>) -> ()
  }) : (tensor<4xf32>, !s) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{needs scalars, not tensors of shape [4]}}
  %0 = "stablehlo.reduce"(%a, %a) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.multiply"(%x, %y) : (!s, !s) -> !s
    "stablehlo.return"(%r) : (!s) -> ()
  }) : (tensor<4xf32>, tensor<4xf32>) -> !s
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %b: !s) {
  // expected-error @below {{needs operands of one shape, not [4] and []}}
  %0:2 = "stablehlo.reduce"(%a, %b, %b, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s, %z: !s, %w: !s):
    "stablehlo.return"(%x, %y) : (!s, !s) -> ()
  }) : (tensor<4xf32>, !s, !s, !s) -> (!s, !s)
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{needs as many contracting dims on both sides}}
  %0 = "stablehlo.dot_general"(%a, %a) <{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [0]>}> : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}
