// RUN: %{compact-opt} %s --nn-expand-formulas | FileCheck %s --match-full-lines
// A convolution is sliding windows and a matmul.
func.func @main(%x: tensor<8x3x10xf32>, %w: tensor<16x3x3xf32>) -> tensor<8x16x8xf32> {
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1]
      : (tensor<8x3x10xf32>, tensor<16x3x3xf32>) -> tensor<8x16x8xf32>
  return %0 : tensor<8x16x8xf32>
}
