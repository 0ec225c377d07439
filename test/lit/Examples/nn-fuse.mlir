// RUN: %{compact-opt} %s --nn-fuse | FileCheck %s --match-full-lines
// Only the cosine is stored. Its kernel computes the sine too.
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = nn.sin %x : tensor<4xf32>
  %1 = nn.cos %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK{LITERAL}: module {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32>) -> tensor<4xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.sin %arg0 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.cos %0 {exec.fusion = 0 : i64} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %1 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
