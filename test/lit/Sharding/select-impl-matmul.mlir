// RUN: dist-opt %s --split-input-file %{before-dist-select-impl} \
// RUN:   | dist-opt --split-input-file --dist-select-impl | FileCheck %s

// An axis on n is column: the input is needed replicated, and the result is sharded.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}dist.impl = {x = "column"}
// CHECK-SAME:  dist.needs = [#dist.sharding<#mesh, [{}, {}]>, #dist.sharding<#mesh, [{}, {x}]>]
// CHECK-SAME:  dist.sharding = [#dist.sharding<#mesh, [{}, {x}]>]
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t, %w: !t {dist.sharding = #dist.sharding<#mesh, [-1, 0]>}) -> !t {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (!t, !t) -> !t
  return %0 : !t
}

// -----

// An axis on k is row: both operands are sharded, and the result is partial.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}dist.impl = {x = "row"}
// CHECK-SAME:  dist.needs = [#dist.sharding<#mesh, [{}, {x}]>, #dist.sharding<#mesh, [{x}, {}]>]
// CHECK-SAME:  dist.sharding = [#dist.sharding<#mesh, [{}, {}], sum{x}>]
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t, %w: !t {dist.sharding = #dist.sharding<#mesh, [0, -1]>}) -> !t {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (!t, !t) -> !t
  return %0 : !t
}

// -----

// An axis on m is batch: the weight is needed replicated.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}dist.impl = {x = "batch"}
// CHECK-SAME:  dist.needs = [#dist.sharding<#mesh, [{x}, {}]>, #dist.sharding<#mesh, [{}, {}]>]
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [0, -1]>}, %w: !t) -> !t {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (!t, !t) -> !t
  return %0 : !t
}

// -----

// Work that the annotations leave replicated stays so.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul
// CHECK-NOT:   dist.impl
// CHECK-SAME:  dist.needs = [#dist.sharding<#mesh, [{}, {}]>, #dist.sharding<#mesh, [{}, {}]>]
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [-1, -1]>}, %w: !t) -> !t {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (!t, !t) -> !t
  return %0 : !t
}

// -----

// One matmul is batch, row and column at once.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}dist.impl = {x = "batch", y = "row", z = "column"}
// CHECK-SAME:  dist.sharding = [#dist.sharding<#mesh, [{x}, {z}], sum{y}>]
#mesh = #dist.mesh<x = 2, y = 2, z = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>},
                %w: !t {dist.sharding = #dist.sharding<#mesh, [{y}, {z}]>}) -> !t {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (!t, !t) -> !t
  return %0 : !t
}

// -----

// The labels follow the letters, so they swap for transposed operands.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}dist.impl = {x = "column", y = "row"}
// CHECK-SAME:  dist.needs = [#dist.sharding<#mesh, [{y}, {}]>, #dist.sharding<#mesh, [{x}, {y}]>]
// CHECK-SAME:  dist.sharding = [#dist.sharding<#mesh, [{}, {x}], sum{y}>]
#mesh = #dist.mesh<x = 2, y = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t, %w: !t {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>}) -> !t {
  %0 = nn.matmul "km,nk->mn" %a, %w : (!t, !t) -> !t
  return %0 : !t
}

// -----

// A sharded vector is on k, on either side and on both.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul "mk,k->m" {{.*}}{x = "row"}{{.*}}[{}], sum{x}>]
// CHECK:       nn.matmul "k,kn->n" {{.*}}{x = "row"}{{.*}}[{}], sum{x}>]
// CHECK:       nn.matmul "k,k->" {{.*}}{x = "row"}{{.*}}[], sum{x}>]
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
!v = tensor<8xf32>
func.func @main(%v: !v {dist.sharding = #dist.sharding<#mesh, [{x}]>}, %a: !t, %b: !t) -> (!v, !v, tensor<f32>) {
  %0 = nn.matmul "mk,k->m" %a, %v : (!t, !v) -> !v
  %1 = nn.matmul "k,kn->n" %v, %b : (!v, !t) -> !v
  %2 = nn.matmul "k,k->" %v, %v : (!v, !v) -> tensor<f32>
  return %0, %1, %2 : !v, !v, tensor<f32>
}

// -----

// A batch dim shards the operands that have it, and an operand that lacks it is replicated.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}dist.impl = {x = "batch", y = "batch"}
// CHECK-SAME:  dist.needs = [#dist.sharding<#mesh, [{x}, {y}, {}, {}]>, #dist.sharding<#mesh, [{y}, {}, {}]>]
#mesh = #dist.mesh<x = 2, y = 2>
!t = tensor<4x2x8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [0, 1, -1, -1]>}, %w: tensor<2x8x8xf32>) -> !t {
  %0 = nn.matmul "bhmk,hkn->bhmn" %a, %w : (!t, tensor<2x8x8xf32>) -> !t
  return %0 : !t
}
