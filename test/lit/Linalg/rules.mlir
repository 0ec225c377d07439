// One `linalg.generic` for each kind of rule. The test of all rules runs these too.
// RUN: dist-opt %s --split-input-file --import-linalg %{before-dist-insert-reshard} | FileCheck %s

#mesh = #dist.mesh<x = 2, y = 3>
#ij = affine_map<(i, j, k) -> (i, j)>
#ik = affine_map<(i, j, k) -> (i, k)>
#kj = affine_map<(i, j, k) -> (k, j)>

// A matmul is row on one axis and column on another.
// CHECK-LABEL: func.func @main
// CHECK: linalg.generic {{.*}}dist.impl = {x = "row", y = "column"}
// CHECK-SAME: dist.sharding = [#dist.sharding<#mesh, [{}, {y}], sum{x}>]
func.func @main(%a: tensor<2x5xf32>,
                %b: tensor<5x4xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>})
    -> tensor<2x4xf32> {
  %zeros = nn.constant dense<0.0> : tensor<2x4xf32>
  %0 = linalg.generic {indexing_maps = [#ik, #kj, #ij], iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%a, %b : tensor<2x5xf32>, tensor<5x4xf32>) outs(%zeros : tensor<2x4xf32>) {
  ^bb0(%p: f32, %q: f32, %sofar: f32):
    %1 = arith.mulf %p, %q : f32
    %2 = arith.addf %sofar, %1 : f32
    linalg.yield %2 : f32
  } -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

#sharded = #dist.sharding<#dist.mesh<x = 2, y = 3>, [{x}, {y}]>
#all = affine_map<(i, j) -> (i, j)>
#rows = affine_map<(i, j) -> (i)>

// A maximum is partial. A product needs its loop unsharded, and so does an argmax.
// CHECK-LABEL: func.func @main
// CHECK: linalg.generic {{.*}} dist.sharding = [#dist.sharding<#mesh, [{x}], max{y}>]
// CHECK: linalg.generic {{.*}} dist.needs = [#dist.sharding<#mesh, [{x}, {}]>, #dist.sharding<#mesh, [{x}]>]
// CHECK: :2 = linalg.generic {{.*}} dist.needs = [#dist.sharding<#mesh, [{x}, {}]>,
func.func @main(%a: tensor<2x5xf32> {dist.sharding = #sharded}, %start: tensor<2xf32>)
    -> (tensor<2xf32>, tensor<2xf32>, tensor<2xi64>) {
  %0 = linalg.generic {indexing_maps = [#all, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<2x5xf32>) outs(%start : tensor<2xf32>) {
  ^bb0(%in: f32, %sofar: f32):
    %most = arith.maximumf %sofar, %in : f32
    linalg.yield %most : f32
  } -> tensor<2xf32>
  %1 = linalg.generic {indexing_maps = [#all, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<2x5xf32>) outs(%start : tensor<2xf32>) {
  ^bb0(%in: f32, %sofar: f32):
    %product = arith.mulf %sofar, %in : f32
    linalg.yield %product : f32
  } -> tensor<2xf32>
  %first = nn.constant dense<0> : tensor<2xi64>
  %2:2 = linalg.generic {indexing_maps = [#all, #rows, #rows], iterator_types = ["parallel", "reduction"]}
      ins(%a : tensor<2x5xf32>) outs(%start, %first : tensor<2xf32>, tensor<2xi64>) {
  ^bb0(%in: f32, %best: f32, %at: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %better = arith.cmpf ogt, %in, %best : f32
    %most = arith.select %better, %in, %best : f32
    %where = arith.select %better, %here, %at : i64
    linalg.yield %most, %where : f32, i64
  } -> (tensor<2xf32>, tensor<2xi64>)
  return %0, %1, %2#1 : tensor<2xf32>, tensor<2xf32>, tensor<2xi64>
}

// -----

#sharded = #dist.sharding<#dist.mesh<x = 2, y = 3>, [{x}, {y}]>

// A convolution may shard its channels, and not its windows.
// CHECK-LABEL: func.func @main
// CHECK: linalg.generic {{.*}}dist.impl = {x = "row"}, dist.needs = [#dist.sharding<#mesh, [{x}, {}]>,
func.func @main(%a: tensor<2x6xf32> {dist.sharding = #sharded}, %w: tensor<2x3xf32>) -> tensor<4xf32> {
  %zeros = nn.constant dense<0.0> : tensor<4xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i, c, k) -> (c, i + k)>,
      affine_map<(i, c, k) -> (c, k)>, affine_map<(i, c, k) -> (i)>],
      iterator_types = ["parallel", "reduction", "reduction"]}
      ins(%a, %w : tensor<2x6xf32>, tensor<2x3xf32>) outs(%zeros : tensor<4xf32>) {
  ^bb0(%p: f32, %q: f32, %sofar: f32):
    %1 = arith.mulf %p, %q : f32
    %2 = arith.addf %sofar, %1 : f32
    linalg.yield %2 : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#partial = #dist.sharding<#dist.mesh<x = 2>, [{}], sum{x}>
#same = affine_map<(i) -> (i)>
#each = {indexing_maps = [#same, #same, #same], iterator_types = ["parallel"]}
!v = tensor<5xf32>

// Partial values pass through a body as far as it is linear in them.
// CHECK-LABEL: func.func @main
// CHECK: linalg.generic {{.*}} dist.sharding = [#dist.sharding<#mesh, [{}], sum{x}>]
// CHECK: linalg.generic {{.*}} dist.sharding = [#dist.sharding<#mesh, [{}], sum{x}>]
// CHECK: linalg.generic {{.*}} dist.sharding = [#dist.sharding<#mesh, [{}]>]
func.func @main(%a: !v {dist.sharding = #partial}, %b: !v {dist.sharding = #partial}, %c: !v) -> !v {
  %zeros = nn.constant dense<0.0> : !v
  %0 = linalg.generic #each ins(%a, %b : !v, !v) outs(%zeros : !v) {
  ^bb0(%p: f32, %q: f32, %unused: f32):
    %three = arith.constant 3.0 : f32
    %thrice = arith.mulf %p, %three : f32
    %difference = arith.subf %thrice, %q : f32
    linalg.yield %difference : f32
  } -> !v
  %1 = linalg.generic #each ins(%0, %c : !v, !v) outs(%zeros : !v) {
  ^bb0(%p: f32, %q: f32, %unused: f32):
    %quotient = arith.divf %p, %q : f32
    linalg.yield %quotient : f32
  } -> !v
  %2 = linalg.generic #each ins(%1, %c : !v, !v) outs(%zeros : !v) {
  ^bb0(%p: f32, %q: f32, %unused: f32):
    %i = linalg.index 0 : index
    %n = arith.index_cast %i : index to i32
    %position = arith.sitofp %n : i32 to f32
    %product = arith.mulf %p, %q : f32
    %shifted = arith.addf %product, %position : f32
    linalg.yield %shifted : f32
  } -> !v
  return %2 : !v
}
