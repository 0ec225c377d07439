// RUN: %{compact-opt} %s --nn-mix-precision | FileCheck %s --match-full-lines
// The operands and the layer's result are rounded, and the sum stays in f32.
module attributes {nn.precision = bf16} {
  func.func @main(%w: tensor<6x4xf32> {dist.name = "up.weight", dist.role = "parameter"},
                  %x: tensor<8x4xf32> {dist.name = "x"}) -> tensor<8x6xf32> {
    %0 = nn.matmul "mk,nk->mn" %x, %w : (tensor<8x4xf32>, tensor<6x4xf32>) -> tensor<8x6xf32>
    return %0 : tensor<8x6xf32>
  }
}

// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<6x4xf32> {dist.name = "up.weight", dist.role = "parameter"}, %arg1: tensor<8x4xf32> {dist.name = "x"}) -> tensor<8x6xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.convert %arg1 : tensor<8x4xf32> -> tensor<8x4xbf16>
// CHECK-NEXT{LITERAL}:     %1 = nn.convert %arg0 {dist.recompute} : tensor<6x4xf32> -> tensor<6x4xbf16>
// CHECK-NEXT{LITERAL}:     %2 = nn.matmul "mk,nk->mn" %0, %1 : (tensor<8x4xbf16>, tensor<6x4xbf16>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     %3 = nn.convert %2 : tensor<8x6xf32> -> tensor<8x6xbf16>
// CHECK-NEXT{LITERAL}:     %4 = nn.convert %3 : tensor<8x6xbf16> -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     return %4 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
