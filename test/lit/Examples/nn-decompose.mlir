// RUN: %{compact-opt} %s --nn-decompose | FileCheck %s --match-full-lines
// SiLU is defined by two primitives.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = nn.silu %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.sigmoid %arg0 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.mul %arg0, %0 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %1 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
