// RUN: %{compact-opt} %s --dist-partition | FileCheck %s --match-full-lines
// Both ranks have half of the summed dim, so they share one program.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#mesh = #dist.mesh<mp = 2>
#R-R = #dist.sharding<#mesh, [{}, {}]>
#R-R-sum_mp = #dist.sharding<#mesh, [{}, {}], sum{mp}>
#R-mp = #dist.sharding<#mesh, [{}, {mp}]>
#mp-R = #dist.sharding<#mesh, [{mp}, {}]>
module attributes {dist.mesh = #mesh} {
  func.func private @forward0(%arg0: tensor<8x4xf32> {dist.sharding = #R-mp, dist.stages = array<i64: 0>}, %arg1: tensor<4x6xf32> {dist.sharding = #mp-R, dist.stages = array<i64: 0>}) -> (tensor<8x6xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
    %0 = nn.matmul "mk,kn->mn" %arg0, %arg1 {dist.impl = {mp = "row"}, dist.needs = [#R-mp, #mp-R], dist.place = #chunk0_F, dist.sharding = [#R-R-sum_mp]} : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
    %1 = dist.start %0 {dist.place = #chunk0_F, dist.sharding = [#R-R-sum_mp]} : tensor<8x6xf32>
    %2 = dist.all_reduce %1 to #R-R sum over {mp} {dist.place = #chunk0_F} : tensor<8x6xf32>
    %3 = nn.tanh %2 {dist.needs = [#R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : tensor<8x6xf32>
    return %3 : tensor<8x6xf32>
  }
  func.func @main(%arg0: tensor<8x4xf32> {dist.name = "arg0", dist.sharding = #R-mp, dist.stages = array<i64: 0>}, %arg1: tensor<4x6xf32> {dist.name = "arg1", dist.sharding = #mp-R, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<8x6xf32> {dist.name = "result0", dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
    %0 = dist.task @forward0(%arg0, %arg1) {dist.place = #chunk0_F, dist.sharding = [#R-R]} : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
    return %0 : tensor<8x6xf32>
  }
  dist.schedule stage 0 [@forward0 0] {actions = array<i64: 0, 0, 0>}
}

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<mp = 2>
// CHECK{LITERAL}: #R-R = #dist.sharding<#mesh, [{}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh, dist.tensor_order = ["arg0", "arg1"]} {
// CHECK-NEXT{LITERAL}:   module attributes {dist.ranks = array<i64: 0, 2>} {
// CHECK-NEXT{LITERAL}:     func.func private @forward0(%arg0: tensor<8x2xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {mp}]>, dist.stages = array<i64: 0>}, %arg1: tensor<2x6xf32> {dist.sharding = #dist.sharding<#mesh, [{mp}, {}]>, dist.stages = array<i64: 0>}) -> (tensor<8x6xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = nn.matmul "mk,kn->mn" %arg0, %arg1 {dist.impl = {mp = "row"}, dist.place = #chunk0_F} : (tensor<8x2xf32>, tensor<2x6xf32>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:       %1 = dist.all_reduce %0 to #R-R sum over {mp} {dist.place = #chunk0_F} : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:       %2 = nn.tanh %1 {dist.place = #chunk0_F} : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:       return %2 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func @main(%arg0: tensor<8x2xf32> {dist.name = "arg0", dist.shape = array<i64: 8, 4>, dist.sharding = #dist.sharding<#mesh, [{}, {mp}]>, dist.stages = array<i64: 0>}, %arg1: tensor<2x6xf32> {dist.name = "arg1", dist.shape = array<i64: 4, 6>, dist.sharding = #dist.sharding<#mesh, [{mp}, {}]>, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<8x6xf32> {dist.name = "result0", dist.shape = array<i64: 8, 6>, dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = dist.task @forward0(%arg0, %arg1) {dist.place = #chunk0_F} : (tensor<8x2xf32>, tensor<2x6xf32>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:       return %0 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     dist.schedule stage 0 [@forward0 0] {actions = array<i64: 0, 0, 0>}
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
