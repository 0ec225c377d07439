// RUN: %{compact-opt} %s --dist-legalize-for-nccl | FileCheck %s --match-full-lines
// NCCL cannot add 16-bit integers, so they are widened.
#after = #dist.place<after, chunk 0, stages [0]>
#mesh = #dist.mesh<dp = 2>
#R = #dist.sharding<#mesh, [{}]>
module attributes {dist.mesh = #mesh} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    func.func private @after(%arg0: tensor<4xi16> {dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.stages = array<i64: 0>}) -> (tensor<4xi16> {dist.sharding = #R, dist.stages = array<i64: 0>}) {
      %0 = dist.all_reduce %arg0 to #R sum over {dp} : tensor<4xi16>
      return %0 : tensor<4xi16>
    }
    func.func @main(%arg0: tensor<4xi16> {dist.name = "arg0", dist.shape = array<i64: 4>, dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.stages = array<i64: 0>}) -> (tensor<4xi16> {dist.name = "result0", dist.shape = array<i64: 4>, dist.sharding = #R, dist.stages = array<i64: 0>}) {
      %0 = dist.task @after(%arg0) {dist.place = #after} : (tensor<4xi16>) -> tensor<4xi16>
      return %0 : tensor<4xi16>
    }
    dist.schedule stage 0 [] {actions = array<i64: 0, 0, 0>}
  }
}

// CHECK{LITERAL}: #after = #dist.place<after, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<dp = 2>
// CHECK{LITERAL}: #R = #dist.sharding<#mesh, [{}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   module attributes {dist.ranks = array<i64: 0, 2>} {
// CHECK-NEXT{LITERAL}:     func.func private @after(%arg0: tensor<4xi16> {dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.stages = array<i64: 0>}) -> (tensor<4xi16> {dist.sharding = #R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = nn.convert %arg0 : tensor<4xi16> -> tensor<4xi32>
// CHECK-NEXT{LITERAL}:       %1 = dist.all_reduce %0 to #R sum over {dp} : tensor<4xi32>
// CHECK-NEXT{LITERAL}:       %2 = nn.convert %1 : tensor<4xi32> -> tensor<4xi16>
// CHECK-NEXT{LITERAL}:       return %2 : tensor<4xi16>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func @main(%arg0: tensor<4xi16> {dist.name = "arg0", dist.shape = array<i64: 4>, dist.sharding = #dist.sharding<#mesh, [{}], sum{dp}>, dist.stages = array<i64: 0>}) -> (tensor<4xi16> {dist.name = "result0", dist.shape = array<i64: 4>, dist.sharding = #R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = dist.task @after(%arg0) {dist.place = #after} : (tensor<4xi16>) -> tensor<4xi16>
// CHECK-NEXT{LITERAL}:       return %0 : tensor<4xi16>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     dist.schedule stage 0 [] {actions = array<i64: 0, 0, 0>}
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
