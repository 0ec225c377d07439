// `dist-complete` needs no other pass on an annotated file, composites and split points included.
// RUN: %{compact-opt} %s --dist-complete | FileCheck %s

// CHECK-DAG: #R-mp = #dist.sharding<#mesh, [{}, {mp}]>
// CHECK-DAG: #chunk1_F = #dist.place<F, chunk 1, stages [1]>
// CHECK:     nn.matmul {{.*}} {dist.place = #chunk0_F, dist.sharding = [#R-mp]}
// CHECK:     nn.sigmoid {{.*}} {dist.place = #chunk1_F, dist.sharding = [#R-mp]}
#mesh = #dist.mesh<pp = 2 stages, mp = 2>
func.func @main(%w: tensor<4x6xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {mp}]>}, %x: tensor<8x4xf32>) -> tensor<8x6xf32> {
  %0 = nn.matmul "mk,kn->mn" %x, %w : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  dist.split_point
  %1 = nn.silu %0 : tensor<8x6xf32>
  return %1 : tensor<8x6xf32>
}
