// RUN: dist-opt %s --import-stablehlo --canonicalize --split-input-file --verify-diagnostics | FileCheck %s

// The key is whatever the comparator makes of both sides, here in descending order.
// CHECK:      %[[SIZE:.*]] = nn.abs %arg0
// CHECK-NEXT: %[[KEY:.*]] = nn.neg %[[SIZE]]
// CHECK-NEXT: %[[ORDER:.*]] = nn.argsort %[[KEY]] along 0
// CHECK-NEXT: nn.gather "*,a->a" %arg0[%[[ORDER]]]
!s = tensor<f32>
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "stablehlo.sort"(%a) <{dimension = -1 : i64}> ({
  ^bb0(%x: !s, %y: !s):
    %p = "stablehlo.abs"(%x) : (!s) -> !s
    %q = "stablehlo.abs"(%y) : (!s) -> !s
    %r = "stablehlo.compare"(%q, %p) <{comparison_direction = #stablehlo<comparison_direction LT>}> : (!s, !s) -> tensor<i1>
    "stablehlo.return"(%r) : (tensor<i1>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{is supported only with a comparator that compares keys of its two sides}}
  %0 = "stablehlo.sort"(%a) <{dimension = 0 : i64}> ({
  ^bb0(%x: !s, %y: !s):
    %p = "stablehlo.abs"(%x) : (!s) -> !s
    %r = "stablehlo.compare"(%p, %y) <{comparison_direction = #stablehlo<comparison_direction LT>}> : (!s, !s) -> tensor<i1>
    "stablehlo.return"(%r) : (tensor<i1>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{needs a dim of a tensor of rank 1, not 1}}
  %0 = "stablehlo.sort"(%a) <{dimension = 1 : i64}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.compare"(%x, %y) <{comparison_direction = #stablehlo<comparison_direction LT>}> : (!s, !s) -> tensor<i1>
    "stablehlo.return"(%r) : (tensor<i1>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{needs a last dim of at least k elements, where k is 5}}
  %0:2 = "chlo.top_k"(%a) <{k = 5 : i64}> : (tensor<4xf32>) -> (tensor<5xf32>, tensor<5xi32>)
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{needs positions of i32 and of shape [2]}}
  %0:2 = "chlo.top_k"(%a) <{k = 2 : i64}> : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi64>)
  return
}
