// Every op and attribute survives its custom form, and the generic one.
// RUN: dist-opt %s --split-input-file | dist-opt --split-input-file | FileCheck %s
// RUN: dist-opt %s --split-input-file --mlir-print-op-generic | dist-opt --split-input-file | FileCheck %s

// CHECK: #mesh = #dist.mesh<dp = 2, pp = 2 stages, "model parallel" = 4, mb = 3 time>
#mesh = #dist.mesh<dp = 2, pp = 2 stages, "model parallel" = 4, mb = 3 time>

// CHECK:      a.scalar = #dist.sharding<#mesh, []>
// CHECK-SAME: b.axes = #dist.sharding<#mesh, [{dp, mb}, {}, {"model parallel"}]>
// CHECK-SAME: c.mapping = #dist.sharding<#mesh, [{"model parallel"}, {}, {dp}]>
// CHECK-SAME: d.factors = #dist.sharding<#mesh, [3 * 64{dp}, 8{mb} * 2]>
// CHECK-SAME: e.parts = #dist.sharding<#mesh, [{"model parallel":(1)2}, {"model parallel":(2)2}]>
// CHECK-SAME: f.whole_part = #dist.sharding<#mesh, [{dp}]>
// CHECK-SAME: g.open = #dist.sharding<#mesh, [{dp, ?}, {?}, 2 * 4{?}]>
// CHECK-SAME: h.partial = [#dist.sharding<#mesh, [{}], sum{dp, mb}>, #dist.sharding<#mesh, [], max{dp}>, #dist.sharding<#mesh, [], min{dp}>]
// CHECK-SAME: i.axes = [#dist.axes<#mesh, {}>, #dist.axes<#mesh, {mb, dp}>]
// CHECK-SAME: j.phases = [#dist.place<before>, #dist.place<F>, #dist.place<B>, #dist.place<I>, #dist.place<W>]
// CHECK-SAME: k.place = #dist.place<after, chunk 1, stages [0, 1]>
module attributes {
  a.scalar = #dist.sharding<#mesh, []>,
  b.axes = #dist.sharding<#mesh, [{"dp", mb}, {}, {"model parallel"}]>,
  c.mapping = #dist.sharding<#mesh, [2, -1, 0]>,
  d.factors = #dist.sharding<#mesh, [3{} * 64{dp}, 8{mb} * 2]>,
  e.parts = #dist.sharding<#mesh, [{"model parallel":(1)2}, {"model parallel":(2)2}]>,
  f.whole_part = #dist.sharding<#mesh, [{dp:(1)2}]>,
  g.open = #dist.sharding<#mesh, [{dp, ?}, {?}, 2 * 4{?}]>,
  h.partial = [#dist.sharding<#mesh, [{}], sum{dp, mb}>, #dist.sharding<#mesh, [], max{dp}>, #dist.sharding<#mesh, [], min{dp}>],
  i.axes = [#dist.axes<#mesh, {}>, #dist.axes<#mesh, {mb, dp}>],
  j.phases = [#dist.place<before>, #dist.place<F>, #dist.place<B>, #dist.place<I>, #dist.place<W>],
  k.place = #dist.place<after, chunk 1, stages [0, 1]>
} {}

// -----

// CHECK-DAG: = #dist.mesh<>
// CHECK-DAG: = #dist.mesh<x = 4, ranks [0, 2, 3, 1]>
// CHECK-DAG: = #dist.mesh<ranks = 2>
module attributes {test.meshes = [#dist.mesh<>, #dist.mesh<x = 4, ranks [0, 2, 3, 1]>, #dist.mesh<ranks = 2>]} {}

// -----

#mesh = #dist.mesh<pp = 3 stages, x = 2, mb = 4 time>
!t = tensor<8xf32>
module attributes {dist.mesh = #mesh, dist.plan = #dist.plan<{mesh = {}}>, dist.schedule = #dist.schedule<"1f1b">, dist.seed = 1} {
  // CHECK-LABEL: func.func @ops
  // CHECK-SAME:  {dist.aliases = ["b"], dist.bound = 4 : i64, dist.ignored = -1 : i64, dist.init = {mean = 1.000000e+00 : f64}, dist.name = "a", dist.role = "frozen", dist.stages = array<i64: 0>}
  // CHECK-SAME:  {dist.updates = 0 : i64}
  func.func @ops(%a: !t {dist.aliases = ["b"], dist.bound = 4, dist.ignored = -1, dist.init = {mean = 1.0},
                         dist.name = "a", dist.role = "frozen", dist.stages = array<i64: 0>})
      -> (!t {dist.updates = 0}) {
    // CHECK-NEXT: dist.constraint %arg0 to <#mesh, [{x, ?}]> : tensor<8xf32>
    %0 = dist.constraint %a to <#mesh, [{x, ?}]> : !t
    // CHECK-NEXT: dist.constraint %arg0 to <#mesh, [{x}]> pinned : tensor<8xf32>
    %1 = dist.constraint %a to <#mesh, [{x}]> pinned : !t
    // CHECK-NEXT: dist.constraint %arg0 to <#mesh, [{x}]> isolated {dist.recompute} : tensor<8xf32>
    %isolated = dist.constraint %a to <#mesh, [{x}]> isolated {dist.recompute} : !t
    // CHECK-NEXT: dist.split_point
    dist.split_point
    // CHECK-NEXT: dist.split_point backward
    dist.split_point backward
    // CHECK-NEXT: dist.reshard %arg0 to <#mesh, [{x}]> : tensor<8xf32>
    %2 = dist.reshard %a to <#mesh, [{x}]> : !t
    // CHECK-NEXT: dist.local_slice %arg0 to <#mesh, [{x}]> : tensor<8xf32>
    %3 = dist.local_slice %a to <#mesh, [{x}]> : !t
    // CHECK-NEXT: dist.make_partial %arg0 to <#mesh, [{}], sum{x}> : tensor<8xf32>
    %4 = dist.make_partial %a to <#mesh, [{}], sum{x}> : !t
    // CHECK-NEXT: dist.all_reduce %arg0 to <#mesh, [{}]> max over {x} : tensor<8xf32>
    %5 = dist.all_reduce %a to <#mesh, [{}]> max over {x} : !t
    // CHECK-NEXT: dist.reduce_scatter %arg0 to <#mesh, [{x}]> sum over {x} : tensor<8xf32>
    %6 = dist.reduce_scatter %a to <#mesh, [{x}]> sum over {x} : !t
    // CHECK-NEXT: dist.all_gather %arg0 to <#mesh, [{}]> over {x} : tensor<8xf32>
    %7 = dist.all_gather %a to <#mesh, [{}]> over {x} : !t
    // CHECK-NEXT: dist.all_to_all %arg0 to <#mesh, [2 * 4{x}]> over {x} : tensor<8xf32>
    %8 = dist.all_to_all %a to <#mesh, [2 * 4{x}]> over {x} : !t
    // CHECK-NEXT: dist.exchange %arg0 to <#mesh, [{}]> from <#mesh, [{x}]> shape [8] : tensor<8xf32>
    %9 = dist.exchange %a to <#mesh, [{}]> from <#mesh, [{x}]> shape [8] : !t
    // CHECK-NEXT: dist.accumulate %arg0 to <#mesh, [{}]> : tensor<8xf32>
    %10 = dist.accumulate %a to <#mesh, [{}]> : !t
    // CHECK-NEXT: dist.accumulate %arg0 to <#mesh, [{}]> into %arg0 : tensor<8xf32> : tensor<8xf32>
    %11 = dist.accumulate %a to <#mesh, [{}]> into %a : !t : !t
    // CHECK-NEXT: dist.transfer %arg0 to <#mesh, [{}]> from stage 0 to stages [1, 2] : tensor<8xf32>
    %12 = dist.transfer %a to <#mesh, [{}]> from stage 0 to stages [1, 2] : !t
    // CHECK-NEXT: dist.send %arg0 to stage 1 : tensor<8xf32>
    dist.send %a to stage 1 : !t
    // CHECK-NEXT: dist.recv from stage 2 : tensor<8xf32>
    %13 = dist.recv from stage 2 : !t
    // CHECK-NEXT: dist.block_offset 8 over <#mesh, {x, mb}> : tensor<i64>
    %14 = dist.block_offset 8 over <#mesh, {x, mb}> : tensor<i64>
    // CHECK-NEXT: dist.task @ops(%arg0) then [@ops] from [2] {dist.place = #dist.place<F, chunk 0, stages [0]>} : (tensor<8xf32>) -> tensor<8xf32>
    %15 = dist.task @ops(%a) then [@ops] from [2] {dist.place = #dist.place<F, chunk 0, stages [0]>} : (!t) -> !t
    // CHECK-NEXT: dist.task transfer @ops(%arg0) {dist.place = #dist.place<F, chunk 0, stages [0, 1]>} : (tensor<8xf32>) -> tensor<8xf32>
    %16 = dist.task transfer @ops(%a) {dist.place = #dist.place<F, chunk 0, stages [0, 1]>} : (!t) -> !t
    return %a : !t
  }

  // CHECK: dist.schedule stage 0 [@ops 0, @ops 3]
  dist.schedule stage 0 [@ops 0, @ops 3]
  // CHECK-NEXT: dist.schedule stage 2 []
  dist.schedule stage 2 []

  // After partitioning, collectives change shapes.
  module attributes {dist.ranks = array<i64: 0, 3, 0, 2, 0, 4>} {
    // CHECK-LABEL: func.func @local
    func.func @local(%a: tensor<4xf32>) {
      // CHECK-NEXT: dist.all_gather {{.*}} : tensor<4xf32> -> tensor<2x4xf32>
      %0 = dist.all_gather %a to <#mesh, [{}]> over {x} : tensor<4xf32> -> tensor<2x4xf32>
      // CHECK-NEXT: dist.reduce_scatter {{.*}} : tensor<2x4xf32> -> tensor<4xf32>
      %1 = dist.reduce_scatter %0 to <#mesh, [{x}]> sum over {x} : tensor<2x4xf32> -> tensor<4xf32>
      return
    }
  }
}
