// RUN: %{compact-opt} %s --dist-probe | FileCheck %s --match-full-lines
// The values of both ops become results.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#loc = loc(unknown)
#mesh = #dist.mesh<>
#R = #dist.sharding<#mesh, [{}]>
module attributes {dist.mesh = #mesh} {
  func.func @main(%arg0: tensor<4xf32> {dist.name = "arg0", dist.sharding = #R, dist.stages = array<i64: 0>} loc(unknown)) -> (tensor<4xf32> {dist.name = "result0", dist.sharding = #R, dist.stages = array<i64: 0>}) {
    %0 = nn.sin %arg0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32> loc(#loc3)
    %1 = nn.cos %0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32> loc(#loc4)
    return %1 : tensor<4xf32> loc(#loc)
  } loc(#loc)
} loc(#loc)
#loc1 = loc("model.py":3:0)
#loc2 = loc("model.py":4:0)
#loc3 = loc(fused<[0, "op 0, nn.sin at model.py:3:0"]>[#loc1])
#loc4 = loc(fused<[1, "op 1, nn.cos at model.py:4:0"]>[#loc2])

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #R = #dist.sharding<#mesh, [{}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32> {dist.name = "arg0", dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.name = "op 0, nn.sin at model.py:3:0", dist.sharding = #R, dist.stages = array<i64: 0>}, tensor<4xf32> {dist.name = "op 1, nn.cos at model.py:4:0", dist.sharding = #R, dist.stages = array<i64: 0>}, tensor<4xf32> {dist.name = "result0", dist.sharding = #R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.sin %arg0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.cos %0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %0, %1, %1 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
