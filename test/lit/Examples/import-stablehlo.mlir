// RUN: %{compact-opt} %s --import-stablehlo | FileCheck %s --match-full-lines
// A dot_general becomes an einsum.
func.func @main(%a: tensor<8x4xf32>, %b: tensor<4x6xf32>) -> tensor<8x6xf32> {
  %0 = "stablehlo.dot_general"(%a, %b) <{dot_dimension_numbers = #stablehlo.dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [0]>}>
      : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  return %0 : tensor<8x6xf32>
}

// CHECK{LITERAL}: module {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8x4xf32>, %arg1: tensor<4x6xf32>) -> tensor<8x6xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.matmul "ab,bB->aB" %arg0, %arg1 : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     return %0 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
