// RUN: %{compact-opt} %s --dist-schedule | FileCheck %s --match-full-lines
// Each stage gets its order of tasks.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#chunk0_F1 = #dist.place<F, chunk 0, stages [0, 1]>
#chunk1_F = #dist.place<F, chunk 1, stages [1]>
#mesh = #dist.mesh<pp = 2 stages>
#R = #dist.sharding<#mesh, [{}]>
module attributes {dist.mesh = #mesh} {
  func.func private @forward0(%arg0: tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) {
    %0 = nn.sin %arg0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32>
    return %0 : tensor<4xf32>
  }
  func.func private @forward0.to1(%arg0: tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 1>}) {
    %0 = dist.transfer %arg0 to #R from stage 0 to stages [1] {dist.place = #chunk1_F} : tensor<4xf32>
    return %0 : tensor<4xf32>
  }
  func.func private @forward1(%arg0: tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 1>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 1>}) {
    %0 = nn.cos %arg0 {dist.needs = [#R], dist.place = #chunk1_F, dist.sharding = [#R]} : tensor<4xf32>
    return %0 : tensor<4xf32>
  }
  func.func @main(%arg0: tensor<4xf32> {dist.name = "arg0", dist.role = "parameter", dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.name = "result0", dist.sharding = #R, dist.stages = array<i64: 1>}) {
    %0 = dist.task @forward0(%arg0) {dist.place = #chunk0_F, dist.sharding = [#R]} : (tensor<4xf32>) -> tensor<4xf32>
    %1 = dist.task transfer @forward0.to1(%0) {dist.place = #chunk0_F1, dist.sharding = [#R]} : (tensor<4xf32>) -> tensor<4xf32>
    %2 = dist.task @forward1(%1) {dist.place = #chunk1_F, dist.sharding = [#R]} : (tensor<4xf32>) -> tensor<4xf32>
    return %2 : tensor<4xf32>
  }
}

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #chunk0_F1 = #dist.place<F, chunk 0, stages [0, 1]>
// CHECK{LITERAL}: #chunk1_F = #dist.place<F, chunk 1, stages [1]>
// CHECK{LITERAL}: #mesh = #dist.mesh<pp = 2 stages>
// CHECK{LITERAL}: #R = #dist.sharding<#mesh, [{}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func private @forward0(%arg0: tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.sin %arg0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %0 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}:   func.func private @forward0.to1(%arg0: tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 1>}) {
// CHECK-NEXT{LITERAL}:     %0 = dist.transfer %arg0 to #R from stage 0 to stages [1] {dist.place = #chunk1_F} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %0 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}:   func.func private @forward1(%arg0: tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 1>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 1>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.cos %arg0 {dist.needs = [#R], dist.place = #chunk1_F, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %0 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32> {dist.name = "arg0", dist.role = "parameter", dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.name = "result0", dist.sharding = #R, dist.stages = array<i64: 1>}) {
// CHECK-NEXT{LITERAL}:     %0 = dist.task @forward0(%arg0) {dist.place = #chunk0_F, dist.sharding = [#R]} : (tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %1 = dist.task transfer @forward0.to1(%0) {dist.place = #chunk0_F1, dist.sharding = [#R]} : (tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %2 = dist.task @forward1(%1) {dist.place = #chunk1_F, dist.sharding = [#R]} : (tensor<4xf32>) -> tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %2 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}:   dist.schedule stage 0 [@forward0 0, @forward0.to1 0] {actions = array<i64: 0, 0, 0>}
// CHECK-NEXT{LITERAL}:   dist.schedule stage 1 [@forward0.to1 0, @forward1 0] {actions = array<i64: 0, 1, 0>}
// CHECK-NEXT{LITERAL}: }
