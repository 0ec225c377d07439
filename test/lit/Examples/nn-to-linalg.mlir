// RUN: %{compact-opt} %s --nn-to-linalg | FileCheck %s --match-full-lines
// The two ops become one kernel on views of buffers.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#mesh = #dist.mesh<>
#R = #dist.sharding<#mesh, [{}]>
module attributes {dist.mesh = #mesh} {
  module attributes {dist.ranks = array<i64>} {
    func.func private @forward0(%arg0: tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.sharding = #R, dist.stages = array<i64: 0>}) {
      %0 = nn.sin %arg0 : tensor<4xf32>
      %1 = nn.cos %0 {exec.fusion = 0 : i64} : tensor<4xf32>
      return %1 : tensor<4xf32>
    }
    func.func @main(%arg0: tensor<4xf32> {dist.name = "arg0", dist.shape = array<i64: 4>, dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<4xf32> {dist.name = "result0", dist.shape = array<i64: 4>, dist.sharding = #R, dist.stages = array<i64: 0>}) {
      %0 = dist.task @forward0(%arg0) {dist.place = #chunk0_F} : (tensor<4xf32>) -> tensor<4xf32>
      return %0 : tensor<4xf32>
    }
    dist.schedule stage 0 [@forward0 0] {actions = array<i64: 0, 0, 0>}
  }
}

// CHECK{LITERAL}: #map = affine_map<(d0) -> (d0)>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #R = #dist.sharding<#mesh, [{}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   module attributes {dist.ranks = array<i64>, exec.actions = array<i64: 0, 0, 0>} {
// CHECK-NEXT{LITERAL}:     exec.tensor @tensor0 : tensor<4xf32> as #R info {dist.name = "arg0", dist.stages = array<i64: 0>}
// CHECK-NEXT{LITERAL}:     exec.tensor @tensor1 : tensor<4xf32> as #R info {dist.name = "result0", dist.role = "result", dist.stages = array<i64: 0>} written
// CHECK-NEXT{LITERAL}:     func.func private @forward0() {
// CHECK-NEXT{LITERAL}:       %0 = exec.address @tensor0 : memref<16xi8>
// CHECK-NEXT{LITERAL}:       %1 = exec.address @tensor1 : memref<16xi8>
// CHECK-NEXT{LITERAL}:       %2 = exec.view %0[0] : memref<16xi8> -> memref<4xf32>
// CHECK-NEXT{LITERAL}:       %3 = exec.view %1[0] : memref<16xi8> -> memref<4xf32>
// CHECK-NEXT{LITERAL}:       exec.launch @kernel0_cos(%2, %3) : memref<4xf32>, memref<4xf32>
// CHECK-NEXT{LITERAL}:       return
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func private @kernel0_cos(%arg0: memref<4xf32>, %arg1: memref<4xf32>) attributes {exec.kernel} {
// CHECK-NEXT{LITERAL}:       linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%arg0 : memref<4xf32>) outs(%arg1 : memref<4xf32>) {
// CHECK-NEXT{LITERAL}:       ^bb0(%in: f32, %out: f32):
// CHECK-NEXT{LITERAL}:         %0 = math.sin %in : f32
// CHECK-NEXT{LITERAL}:         %1 = math.cos %0 : f32
// CHECK-NEXT{LITERAL}:         linalg.yield %1 : f32
// CHECK-NEXT{LITERAL}:       }
// CHECK-NEXT{LITERAL}:       return
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func @main() {
// CHECK-NEXT{LITERAL}:       exec.call @forward0()
// CHECK-NEXT{LITERAL}:       return
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
