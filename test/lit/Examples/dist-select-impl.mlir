// RUN: %{compact-opt} %s --dist-select-impl | FileCheck %s --match-full-lines
// The summed dim is sharded, so this is a row matmul, and its result is partial.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#mesh = #dist.mesh<mp = 2>
#R-R = #dist.sharding<#mesh, [{}, {}]>
module attributes {dist.mesh = #mesh} {
  func.func @main(%arg0: tensor<8x4xf32> {dist.name = "arg0", dist.sharding = #dist.sharding<#mesh, [{}, {mp}]>, dist.stages = array<i64: 0>}, %arg1: tensor<4x6xf32> {dist.name = "arg1", dist.sharding = #dist.sharding<#mesh, [{mp}, {}]>, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<8x6xf32> {dist.name = "result0", dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
    %0 = nn.matmul "mk,kn->mn" %arg0, %arg1 {dist.place = #chunk0_F, dist.sharding = [#R-R]} : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
    %1 = nn.tanh %0 {dist.place = #chunk0_F, dist.sharding = [#R-R]} : tensor<8x6xf32>
    return %1 : tensor<8x6xf32>
  }
}

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<mp = 2>
// CHECK{LITERAL}: #R-R = #dist.sharding<#mesh, [{}, {}]>
// CHECK{LITERAL}: #R-R-sum_mp = #dist.sharding<#mesh, [{}, {}], sum{mp}>
// CHECK{LITERAL}: #R-mp = #dist.sharding<#mesh, [{}, {mp}]>
// CHECK{LITERAL}: #mp-R = #dist.sharding<#mesh, [{mp}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8x4xf32> {dist.name = "arg0", dist.sharding = #R-mp, dist.stages = array<i64: 0>}, %arg1: tensor<4x6xf32> {dist.name = "arg1", dist.sharding = #mp-R, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<8x6xf32> {dist.name = "result0", dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.matmul "mk,kn->mn" %arg0, %arg1 {dist.impl = {mp = "row"}, dist.needs = [#R-mp, #mp-R], dist.place = #chunk0_F, dist.sharding = [#R-R-sum_mp]} : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.tanh %0 {dist.needs = [#R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     return %1 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
