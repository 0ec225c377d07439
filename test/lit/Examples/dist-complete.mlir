// RUN: %{compact-opt} %s --dist-complete | FileCheck %s --match-full-lines
// The sharding of the weight's columns propagates to both results.
#mesh = #dist.mesh<mp = 2>
func.func @main(%x: tensor<8x4xf32>,
                %w: tensor<4x6xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {mp}]>}) -> tensor<8x6xf32> {
  %0 = nn.matmul "mk,kn->mn" %x, %w : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  %1 = nn.tanh %0 : tensor<8x6xf32>
  return %1 : tensor<8x6xf32>
}

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<mp = 2>
// CHECK{LITERAL}: #R-mp = #dist.sharding<#mesh, [{}, {mp}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8x4xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {}]>, dist.stages = array<i64: 0>}, %arg1: tensor<4x6xf32> {dist.sharding = #R-mp, dist.stages = array<i64: 0>}) -> (tensor<8x6xf32> {dist.sharding = #R-mp, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.matmul "mk,kn->mn" %arg0, %arg1 {dist.place = #chunk0_F, dist.sharding = [#R-mp]} : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.tanh %0 {dist.place = #chunk0_F, dist.sharding = [#R-mp]} : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     return %1 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
