// RUN: %{compact-opt} %s --nn-specialize=shapes=x:8x4 | FileCheck %s --match-full-lines
// The size of the argument decides that of the result.
func.func @main(%x: tensor<?x4xf32> {dist.name = "x"}) -> tensor<4x?xf32> {
  %0 = nn.transpose %x by [1, 0] : tensor<?x4xf32> -> tensor<4x?xf32>
  return %0 : tensor<4x?xf32>
}

// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8x4xf32> {dist.name = "x"}) -> tensor<4x8xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.transpose %arg0 by [1, 0] : tensor<8x4xf32> -> tensor<4x8xf32>
// CHECK-NEXT{LITERAL}:     return %0 : tensor<4x8xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
