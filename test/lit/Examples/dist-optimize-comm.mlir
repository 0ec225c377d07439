// RUN: %{compact-opt} %s --dist-optimize-comm | FileCheck %s --match-full-lines
// The two all-reduces start together, as one bucket.
#after = #dist.place<after, chunk 0, stages [0]>
#mesh = #dist.mesh<dp = 2>
#R = #dist.sharding<#mesh, [{}]>
module attributes {dist.mesh = #mesh} {
  func.func private @after(%arg0: tensor<4xf32> {dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.stages = array<i64: 0>}, %arg1: tensor<6xf32> {dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}, tensor<6xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) {
    %0 = dist.all_reduce %arg0 to #R sum over {dp} {dist.place = #after} : tensor<4xf32>
    %1 = dist.all_reduce %arg1 to #R sum over {dp} {dist.place = #after} : tensor<6xf32>
    return %0, %1 : tensor<4xf32>, tensor<6xf32>
  }
  func.func @main(%arg0: tensor<4xf32> {dist.name = "arg0", dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.stages = array<i64: 0>}, %arg1: tensor<6xf32> {dist.name = "arg1", dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.name = "result0", dist.sharding = #R, dist.stages = array<i64: 0>}, tensor<6xf32> {dist.name = "result1", dist.sharding = #R, dist.stages = array<i64: 0>}) {
    %0:2 = dist.task @after(%arg0, %arg1) {dist.place = #after, dist.sharding = [#R, #R]} : (tensor<4xf32>, tensor<6xf32>) -> (tensor<4xf32>, tensor<6xf32>)
    return %0#0, %0#1 : tensor<4xf32>, tensor<6xf32>
  }
  dist.schedule stage 0 [] {actions = array<i64: 0, 0, 0>}
}

// CHECK{LITERAL}: #after = #dist.place<after, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<dp = 2>
// CHECK{LITERAL}: #R = #dist.sharding<#mesh, [{}]>
// CHECK{LITERAL}: #R-sum_dp = #dist.sharding<#mesh, [{}], sum{dp}>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func private @after(%arg0: tensor<4xf32> {dist.sharding = #R-sum_dp, dist.stages = array<i64: 0>}, %arg1: tensor<6xf32> {dist.sharding = #R-sum_dp, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}, tensor<6xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0:2 = dist.start %arg0, %arg1 {dist.place = #after, dist.sharding = [#R-sum_dp, #R-sum_dp]} : tensor<4xf32>, tensor<6xf32>
// CHECK-NEXT{LITERAL}:     %1 = dist.all_reduce %0#0 to #R sum over {dp} {dist.place = #after} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %2 = dist.all_reduce %0#1 to #R sum over {dp} {dist.place = #after} : tensor<6xf32>
// CHECK-NEXT{LITERAL}:     return %1, %2 : tensor<4xf32>, tensor<6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32> {dist.name = "arg0", dist.sharding = #R-sum_dp, dist.stages = array<i64: 0>}, %arg1: tensor<6xf32> {dist.name = "arg1", dist.sharding = #R-sum_dp, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.name = "result0", dist.sharding = #R, dist.stages = array<i64: 0>}, tensor<6xf32> {dist.name = "result1", dist.sharding = #R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0:2 = dist.task @after(%arg0, %arg1) {dist.place = #after, dist.sharding = [#R, #R]} : (tensor<4xf32>, tensor<6xf32>) -> (tensor<4xf32>, tensor<6xf32>)
// CHECK-NEXT{LITERAL}:     return %0#0, %0#1 : tensor<4xf32>, tensor<6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}:   dist.schedule stage 0 [] {actions = array<i64: 0, 0, 0>}
// CHECK-NEXT{LITERAL}: }
