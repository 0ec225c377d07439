// RUN: dist-opt %s --canonicalize | FileCheck %s

!t = tensor<4x8xf32>
!u = tensor<8x4xf32>

// CHECK-LABEL: func.func @ops_that_change_nothing
// CHECK-NEXT:  return %arg0
func.func @ops_that_change_nothing(%a: !t, %start: tensor<i64>) -> !t {
  %one = nn.constant dense<1.0> : !t
  %0 = nn.reshape %a : !t -> !t
  %1 = nn.transpose %0 by [0, 1] : !t -> !t
  %2 = nn.broadcast %1 to [0, 1] : !t -> !t
  %3 = nn.slice %2 from [0, 0] by [1, 1] : !t -> !t
  %4 = nn.dynamic_slice %3[%start, %start] : (!t, tensor<i64>, tensor<i64>) -> !t
  %5 = nn.convert %4 : !t -> !t
  %6 = nn.reduce sum %5 over [] : !t -> !t
  %7 = nn.mul %6, %one : !t
  %8 = nn.mul %one, %7 : !t
  return %8 : !t
}

// CHECK-LABEL: func.func @ops_that_keep_only_the_type
// CHECK-NEXT:  nn.transpose
// CHECK-NEXT:  nn.slice
// CHECK-NEXT:  nn.convert
// CHECK-NEXT:  nn.convert
func.func @ops_that_keep_only_the_type(%a: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = nn.transpose %a by [1, 0] : tensor<4x4xf32> -> tensor<4x4xf32>
  %1 = nn.slice %0 from [3, 0] by [-1, 1] : tensor<4x4xf32> -> tensor<4x4xf32>
  %2 = nn.convert %1 : tensor<4x4xf32> -> tensor<4x4xf16>
  %3 = nn.convert %2 : tensor<4x4xf16> -> tensor<4x4xf32>
  return %3 : tensor<4x4xf32>
}

// CHECK-LABEL: func.func @reshapes_compose
// CHECK-NEXT:  %[[ONE:.+]] = nn.reshape %arg0 : tensor<4x8xf32> -> tensor<8x4xf32>
// CHECK-NEXT:  return %[[ONE]], %arg0
func.func @reshapes_compose(%a: !t) -> (!u, !t) {
  %0 = nn.reshape %a : !t -> tensor<32xf32>
  %1 = nn.reshape %0 : tensor<32xf32> -> !u
  %2 = nn.reshape %0 : tensor<32xf32> -> !t
  return %1, %2 : !u, !t
}

// CHECK-LABEL: func.func @transposes_compose
// CHECK-NEXT:  nn.transpose %arg0 by [1, 2, 0]
// CHECK-NEXT:  return
func.func @transposes_compose(%a: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = nn.transpose %a by [1, 0, 2] : tensor<2x3x4xf32> -> tensor<3x2x4xf32>
  %1 = nn.transpose %0 by [0, 2, 1] : tensor<3x2x4xf32> -> tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: func.func @broadcasts_compose
// CHECK-NEXT:  nn.broadcast %arg0 to [2]
// CHECK-NEXT:  return
func.func @broadcasts_compose(%a: tensor<8xf32>) -> tensor<4x2x8xf32> {
  %0 = nn.broadcast %a to [1] : tensor<8xf32> -> !t
  %1 = nn.broadcast %0 to [0, 2] : !t -> tensor<4x2x8xf32>
  return %1 : tensor<4x2x8xf32>
}

// CHECK-LABEL: func.func @view_of_a_splat
// CHECK-NEXT:  nn.constant dense<2.000000e+00> : tensor<8x4xf32>
// CHECK-NEXT:  return
func.func @view_of_a_splat() -> !u {
  %0 = nn.constant dense<2.0> : tensor<f32>
  %1 = nn.broadcast %0 to [] : tensor<f32> -> !t
  %2 = nn.transpose %1 by [1, 0] : !t -> !u
  return %2 : !u
}

// CHECK-LABEL: func.func @matmul_absorbs_transposes
// CHECK-NEXT:  nn.matmul "kbm,nk->nbm" %arg0, %arg1
// CHECK-NEXT:  return
func.func @matmul_absorbs_transposes(%a: tensor<8x2x3xf32>, %w: !t) -> tensor<4x2x3xf32> {
  %0 = nn.transpose %a by [1, 2, 0] : tensor<8x2x3xf32> -> tensor<2x3x8xf32>
  %1 = nn.transpose %w by [1, 0] : !t -> !u
  %2 = nn.matmul "bmk,kn->bmn" %0, %1 : (tensor<2x3x8xf32>, !u) -> tensor<2x3x4xf32>
  %3 = nn.transpose %2 by [2, 0, 1] : tensor<2x3x4xf32> -> tensor<4x2x3xf32>
  return %3 : tensor<4x2x3xf32>
}

// CHECK-LABEL: func.func @result_with_another_use
// CHECK-NEXT:  nn.matmul "mk,kn->mn"
// CHECK-NEXT:  nn.transpose
func.func @result_with_another_use(%a: !t, %w: tensor<8x8xf32>) -> (!t, !u) {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (!t, tensor<8x8xf32>) -> !t
  %1 = nn.transpose %0 by [1, 0] : !t -> !u
  return %0, %1 : !t, !u
}
