// RUN: %{compact-opt} %s --nn-expand-formulas | FileCheck %s --match-full-lines
// A convolution is sliding windows and a matmul.
func.func @main(%x: tensor<8x3x10xf32>, %w: tensor<16x3x3xf32>) -> tensor<8x16x8xf32> {
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1]
      : (tensor<8x3x10xf32>, tensor<16x3x3xf32>) -> tensor<8x16x8xf32>
  return %0 : tensor<8x16x8xf32>
}

// CHECK{LITERAL}: module {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8x3x10xf32>, %arg1: tensor<16x3x3xf32>) -> tensor<8x16x8xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.windows %arg0 along [2] from [0] by [1] spaced [1] with (0.000000e+00 : f32) : tensor<8x3x10xf32> -> tensor<8x3x8x3xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.matmul "ncwW,ocW->now" %0, %arg1 : (tensor<8x3x8x3xf32>, tensor<16x3x3xf32>) -> tensor<8x16x8xf32>
// CHECK-NEXT{LITERAL}:     return %1 : tensor<8x16x8xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
