// RUN: %{compact-opt} %s --dist-recompute-scores | FileCheck %s --match-full-lines
// The backward matmul gets its own scores and probabilities.
#chunk0_B = #dist.place<B, chunk 0, stages [0]>
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#mesh = #dist.mesh<>
#R-R = #dist.sharding<#mesh, [{}, {}]>
module attributes {dist.mesh = #mesh} {
  func.func @main(%arg0: tensor<512x8xf32> {dist.name = "arg0", dist.role = "parameter", dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg1: tensor<512x8xf32> {dist.name = "arg1", dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg2: tensor<512x8xf32> {dist.name = "arg2", dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<512x8xf32> {dist.name = "result0", dist.sharding = #R-R, dist.stages = array<i64: 0>}, tensor<512x8xf32> {dist.name = "result1", dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
    %0 = nn.matmul "qd,kd->qk" %arg0, %arg1 {dist.needs = [#R-R, #R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : (tensor<512x8xf32>, tensor<512x8xf32>) -> tensor<512x512xf32>
    %1 = nn.exp %0 {dist.needs = [#R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : tensor<512x512xf32>
    %2 = nn.matmul "qk,kd->qd" %1, %arg2 {dist.needs = [#R-R, #R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : (tensor<512x512xf32>, tensor<512x8xf32>) -> tensor<512x8xf32>
    %3 = nn.matmul "qk,qd->kd" %1, %2 {dist.needs = [#R-R, #R-R], dist.place = #chunk0_B, dist.sharding = [#R-R]} : (tensor<512x512xf32>, tensor<512x8xf32>) -> tensor<512x8xf32>
    return %2, %3 : tensor<512x8xf32>, tensor<512x8xf32>
  }
}

// CHECK{LITERAL}: #chunk0_B = #dist.place<B, chunk 0, stages [0]>
// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #R-R = #dist.sharding<#mesh, [{}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<512x8xf32> {dist.name = "arg0", dist.role = "parameter", dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg1: tensor<512x8xf32> {dist.name = "arg1", dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg2: tensor<512x8xf32> {dist.name = "arg2", dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<512x8xf32> {dist.name = "result0", dist.sharding = #R-R, dist.stages = array<i64: 0>}, tensor<512x8xf32> {dist.name = "result1", dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.matmul "qd,kd->qk" %arg0, %arg1 {dist.needs = [#R-R, #R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : (tensor<512x8xf32>, tensor<512x8xf32>) -> tensor<512x512xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.exp %0 {dist.needs = [#R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : tensor<512x512xf32>
// CHECK-NEXT{LITERAL}:     %2 = nn.matmul "qk,kd->qd" %1, %arg2 {dist.needs = [#R-R, #R-R], dist.place = #chunk0_F, dist.sharding = [#R-R]} : (tensor<512x512xf32>, tensor<512x8xf32>) -> tensor<512x8xf32>
// CHECK-NEXT{LITERAL}:     %3 = nn.matmul "qd,kd->qk" %arg0, %arg1 {dist.needs = [#R-R, #R-R], dist.place = #chunk0_B, dist.recompute = 0 : i64, dist.sharding = [#R-R]} : (tensor<512x8xf32>, tensor<512x8xf32>) -> tensor<512x512xf32>
// CHECK-NEXT{LITERAL}:     %4 = nn.exp %3 {dist.needs = [#R-R], dist.place = #chunk0_B, dist.sharding = [#R-R]} : tensor<512x512xf32>
// CHECK-NEXT{LITERAL}:     %5 = nn.matmul "qk,qd->kd" %4, %2 {dist.needs = [#R-R, #R-R], dist.place = #chunk0_B, dist.sharding = [#R-R]} : (tensor<512x512xf32>, tensor<512x8xf32>) -> tensor<512x8xf32>
// CHECK-NEXT{LITERAL}:     return %2, %5 : tensor<512x8xf32>, tensor<512x8xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
