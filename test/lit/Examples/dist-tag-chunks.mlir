// RUN: %{compact-opt} %s --dist-tag-chunks | FileCheck %s --match-full-lines
// The split point ends chunk 0, and the weight lives on the stage that uses it.
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%w: tensor<4xf32> {dist.role = "parameter"}) -> tensor<4xf32> {
    %0 = nn.sin %w : tensor<4xf32>
    dist.split_point
    %1 = nn.cos %0 : tensor<4xf32>
    return %1 : tensor<4xf32>
  }
}

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #chunk1_F = #dist.place<F, chunk 1, stages [1]>
// CHECK{LITERAL}: #mesh = #dist.mesh<pp = 2 stages>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32> {dist.role = "parameter", dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.stages = array<i64: 1>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.sin %arg0 {dist.place = #chunk0_F} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.cos %0 {dist.place = #chunk1_F} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %1 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
