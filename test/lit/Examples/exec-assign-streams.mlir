// RUN: %{compact-opt} %s --exec-assign-streams | FileCheck %s --match-full-lines
// The all-reduce moves to a stream of its own, between two events.
#map = affine_map<(d0) -> (d0)>
#mesh = #dist.mesh<mp = 2>
#R-R = #dist.sharding<#mesh, [{}, {}]>
#R-mp = #dist.sharding<#mesh, [{}, {mp}]>
#mp-R = #dist.sharding<#mesh, [{mp}, {}]>
module attributes {dist.mesh = #mesh} {
  module attributes {dist.ranks = array<i64: 0, 2>, exec.actions = array<i64: 0, 0, 0>} {
    exec.tensor @tensor0 : tensor<8x4xf32> as #R-mp info {dist.name = "arg0", dist.stages = array<i64: 0>}
    exec.tensor @tensor1 : tensor<4x6xf32> as #mp-R info {dist.name = "arg1", dist.shared, dist.stages = array<i64: 0>}
    exec.tensor @tensor2 : tensor<8x6xf32> as #R-R info {dist.name = "result0", dist.role = "result", dist.stages = array<i64: 0>} written
    func.func private @forward0() {
      %0 = exec.address @tensor0 : memref<64xi8>
      %1 = exec.address @tensor1 : memref<48xi8>
      %2 = exec.address @tensor2 : memref<192xi8>
      %3 = exec.view %0[0] : memref<64xi8> -> memref<8x2xf32>
      %4 = exec.view %1[0] : memref<48xi8> -> memref<2x6xf32>
      %5 = exec.alloc : memref<192xi8>
      %6 = exec.view %5[0] : memref<192xi8> -> memref<8x6xf32>
      exec.gemm %3, %4 into %6 : memref<8x2xf32>, memref<2x6xf32>, memref<8x6xf32>
      %7 = exec.alloc : memref<192xi8>
      %8 = exec.view %5[0] : memref<192xi8> -> memref<48xf32>
      %9 = exec.view %7[0] : memref<192xi8> -> memref<48xf32>
      exec.all_reduce %8 into %9 sum over <#mesh, {mp}> : memref<48xf32>, memref<48xf32>
      %10 = exec.view %7[0] : memref<192xi8> -> memref<48xf32>
      %11 = exec.view %2[0] : memref<192xi8> -> memref<48xf32>
      exec.launch @kernel0_tanh(%10, %11) : memref<48xf32>, memref<48xf32>
      return
    }
    func.func private @kernel0_tanh(%arg0: memref<48xf32>, %arg1: memref<48xf32>) attributes {exec.kernel} {
      linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%arg0 : memref<48xf32>) outs(%arg1 : memref<48xf32>) {
      ^bb0(%in: f32, %out: f32):
        %0 = math.tanh %in : f32
        linalg.yield %0 : f32
      }
      return
    }
    func.func @main() {
      exec.call @forward0()
      return
    }
  }
}

// CHECK{LITERAL}: #map = affine_map<(d0) -> (d0)>
// CHECK{LITERAL}: #mesh = #dist.mesh<mp = 2>
// CHECK{LITERAL}: #R-R = #dist.sharding<#mesh, [{}, {}]>
// CHECK{LITERAL}: #R-mp = #dist.sharding<#mesh, [{}, {mp}]>
// CHECK{LITERAL}: #mp-R = #dist.sharding<#mesh, [{mp}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   module attributes {dist.ranks = array<i64: 0, 2>, exec.actions = array<i64: 0, 0, 0>} {
// CHECK-NEXT{LITERAL}:     exec.tensor @tensor0 : tensor<8x4xf32> as #R-mp info {dist.name = "arg0", dist.stages = array<i64: 0>}
// CHECK-NEXT{LITERAL}:     exec.tensor @tensor1 : tensor<4x6xf32> as #mp-R info {dist.name = "arg1", dist.shared, dist.stages = array<i64: 0>}
// CHECK-NEXT{LITERAL}:     exec.tensor @tensor2 : tensor<8x6xf32> as #R-R info {dist.name = "result0", dist.role = "result", dist.stages = array<i64: 0>} written
// CHECK-NEXT{LITERAL}:     func.func private @forward0() {
// CHECK-NEXT{LITERAL}:       %0 = exec.address @tensor0 : memref<64xi8>
// CHECK-NEXT{LITERAL}:       %1 = exec.address @tensor1 : memref<48xi8>
// CHECK-NEXT{LITERAL}:       %2 = exec.address @tensor2 : memref<192xi8>
// CHECK-NEXT{LITERAL}:       %3 = exec.view %0[0] : memref<64xi8> -> memref<8x2xf32>
// CHECK-NEXT{LITERAL}:       %4 = exec.view %1[0] : memref<48xi8> -> memref<2x6xf32>
// CHECK-NEXT{LITERAL}:       %5 = exec.alloc : memref<192xi8>
// CHECK-NEXT{LITERAL}:       %6 = exec.view %5[0] : memref<192xi8> -> memref<8x6xf32>
// CHECK-NEXT{LITERAL}:       exec.gemm %3, %4 into %6 : memref<8x2xf32>, memref<2x6xf32>, memref<8x6xf32>
// CHECK-NEXT{LITERAL}:       %7 = exec.alloc : memref<192xi8>
// CHECK-NEXT{LITERAL}:       %8 = exec.view %5[0] : memref<192xi8> -> memref<48xf32>
// CHECK-NEXT{LITERAL}:       %9 = exec.view %7[0] : memref<192xi8> -> memref<48xf32>
// CHECK-NEXT{LITERAL}:       exec.record event 0
// CHECK-NEXT{LITERAL}:       exec.wait on 1 event 0
// CHECK-NEXT{LITERAL}:       exec.all_reduce on 1 %8 into %9 sum over <#mesh, {mp}> : memref<48xf32>, memref<48xf32>
// CHECK-NEXT{LITERAL}:       exec.record on 1 event 2
// CHECK-NEXT{LITERAL}:       %10 = exec.view %7[0] : memref<192xi8> -> memref<48xf32>
// CHECK-NEXT{LITERAL}:       %11 = exec.view %2[0] : memref<192xi8> -> memref<48xf32>
// CHECK-NEXT{LITERAL}:       exec.wait event 2
// CHECK-NEXT{LITERAL}:       exec.launch @kernel0_tanh(%10, %11) : memref<48xf32>, memref<48xf32>
// CHECK-NEXT{LITERAL}:       return
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func private @kernel0_tanh(%arg0: memref<48xf32>, %arg1: memref<48xf32>) attributes {exec.kernel} {
// CHECK-NEXT{LITERAL}:       linalg.generic {indexing_maps = [#map, #map], iterator_types = ["parallel"]} ins(%arg0 : memref<48xf32>) outs(%arg1 : memref<48xf32>) {
// CHECK-NEXT{LITERAL}:       ^bb0(%in: f32, %out: f32):
// CHECK-NEXT{LITERAL}:         %0 = math.tanh %in : f32
// CHECK-NEXT{LITERAL}:         linalg.yield %0 : f32
// CHECK-NEXT{LITERAL}:       }
// CHECK-NEXT{LITERAL}:       return
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func @main() {
// CHECK-NEXT{LITERAL}:       exec.call @forward0()
// CHECK-NEXT{LITERAL}:       return
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
