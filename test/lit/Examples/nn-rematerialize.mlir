// RUN: %{compact-opt} %s --nn-rematerialize | FileCheck %s --match-full-lines
// The exponential is computed again where it is added, five matmuls later.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#mesh = #dist.mesh<>
#R-R = #dist.sharding<#mesh, [{}, {}]>
module attributes {dist.mesh = #mesh} {
  module attributes {dist.ranks = array<i64>} {
    func.func private @forward0(%arg0: tensor<8x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<8x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
      %0 = nn.exp %arg0 : tensor<8x8xf32>
      %1 = nn.matmul "mk,kn->mn" %0, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
      %2 = nn.matmul "mk,kn->mn" %1, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
      %3 = nn.matmul "mk,kn->mn" %2, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
      %4 = nn.matmul "mk,kn->mn" %3, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
      %5 = nn.matmul "mk,kn->mn" %4, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
      %6 = nn.add %5, %0 : tensor<8x8xf32>
      return %6 : tensor<8x8xf32>
    }
    func.func @main(%arg0: tensor<8x8xf32> {dist.name = "arg0", dist.shape = array<i64: 8, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<8x8xf32> {dist.name = "result0", dist.shape = array<i64: 8, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
      %0 = dist.task @forward0(%arg0) {dist.place = #chunk0_F} : (tensor<8x8xf32>) -> tensor<8x8xf32>
      return %0 : tensor<8x8xf32>
    }
    dist.schedule stage 0 [@forward0 0] {actions = array<i64: 0, 0, 0>}
  }
}

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #R-R = #dist.sharding<#mesh, [{}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   module attributes {dist.ranks = array<i64>} {
// CHECK-NEXT{LITERAL}:     func.func private @forward0(%arg0: tensor<8x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<8x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = nn.exp %arg0 : tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       %1 = nn.matmul "mk,kn->mn" %0, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       %2 = nn.matmul "mk,kn->mn" %1, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       %3 = nn.matmul "mk,kn->mn" %2, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       %4 = nn.matmul "mk,kn->mn" %3, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       %5 = nn.matmul "mk,kn->mn" %4, %arg0 : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       %6 = nn.exp %arg0 : tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       %7 = nn.add %5, %6 : tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       return %7 : tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func @main(%arg0: tensor<8x8xf32> {dist.name = "arg0", dist.shape = array<i64: 8, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<8x8xf32> {dist.name = "result0", dist.shape = array<i64: 8, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = dist.task @forward0(%arg0) {dist.place = #chunk0_F} : (tensor<8x8xf32>) -> tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:       return %0 : tensor<8x8xf32>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     dist.schedule stage 0 [@forward0 0] {actions = array<i64: 0, 0, 0>}
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
