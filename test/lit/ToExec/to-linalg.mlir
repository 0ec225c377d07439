// RUN: dist-opt %s --split-input-file --dist-pipeline \
// RUN:   | dist-opt --split-input-file --nn-fuse --nn-to-linalg | FileCheck %s

// A transposed slice is the strides and offset of a GEMM's operand, with no copy.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @forward0(
// CHECK-NOT:   exec.launch
// CHECK:       %[[B:.+]] = exec.view %{{.+}}[8] : {{.*}} -> memref<4x6xf32, strided<[1, 10]>>
// CHECK-NOT:   exec.launch
// CHECK:       exec.gemm %{{.+}}, %[[B]] into
// CHECK-NEXT:  return
func.func @main(%a: tensor<8x4xf32>, %w: tensor<6x10xf32>) -> tensor<8x6xf32> {
  %0 = nn.slice %w from [0, 2] by [1, 1] : tensor<6x10xf32> -> tensor<6x4xf32>
  %1 = nn.transpose %0 by [1, 0] : tensor<6x4xf32> -> tensor<4x6xf32>
  %2 = nn.matmul "mk,kn->mn" %a, %1 : (tensor<8x4xf32>, tensor<4x6xf32>) -> tensor<8x6xf32>
  return %2 : tensor<8x6xf32>
}

// -----

// Elementwise ops and the reduction of their result are one kernel, with no temporary.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @forward0(
// CHECK-NOT:   exec.alloc
// CHECK:       exec.launch @[[KERNEL:[^(]+]]
// CHECK-NEXT:  return
// CHECK:       func.func private @[[KERNEL]]({{.*}} attributes {exec.kernel}
// CHECK:       linalg.fill
// CHECK-NEXT:  linalg.generic {{.*}}iterator_types = ["parallel", "reduction"]
// CHECK:       math.exp
// CHECK:       arith.addf
func.func @main(%a: tensor<8x4xf32>) -> tensor<8xf32> {
  %0 = nn.exp %a : tensor<8x4xf32>
  %1 = nn.reduce sum %0 over [1] : tensor<8x4xf32> -> tensor<8xf32>
  return %1 : tensor<8xf32>
}

// -----

// A parameter is updated in place, by a kernel whose only argument it is.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       dist.name = "w"
// CHECK-SAME:  written
// CHECK:       func.func private @after() {
// CHECK-NEXT:  %[[BUFFER:.+]] = exec.address
// CHECK-NEXT:  %[[W:.+]] = exec.view %[[BUFFER]][0]
// CHECK-NEXT:  exec.launch @{{[^(]+}}(%[[W]])
// CHECK-NEXT:  return
!t = tensor<8xf32>
func.func @main(%w: !t {dist.name = "w", dist.role = "parameter"}) -> (!t {dist.updates = 0}) {
  %0 = nn.neg %w {dist.place = #dist.place<after>} : !t
  return %0 : !t
}

// -----

// An update that reads other positions goes through a temporary.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @after(
// CHECK:       exec.alloc
// CHECK:       exec.launch
// CHECK:       exec.{{copy|launch}}
!t = tensor<8x8xf32>
func.func @main(%w: !t {dist.role = "parameter"}) -> (!t {dist.updates = 0}) {
  %0 = nn.transpose %w by [1, 0] {dist.place = #dist.place<after>} : !t -> !t
  %1 = nn.sub %w, %0 {dist.place = #dist.place<after>} : !t
  return %1 : !t
}

// -----

// A GEMM adds straight into its accumulator, and the micro-batches are a loop.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @forward0(
// CHECK:       exec.gemm {{.*}} accumulate
// CHECK-NEXT:  return
// CHECK:       func.func @main()
// CHECK:       exec.call @before
// CHECK-NEXT:  exec.for %{{.+}} in 16 {
// CHECK:       exec.call @forward0
// CHECK-NEXT:  }
// CHECK-NEXT:  exec.call @after
#mesh = #dist.mesh<mb = 16 time>
func.func @main(%a: tensor<64x8xf32>) -> tensor<8x8xf32> {
  %0 = dist.constraint %a to <#mesh, [{mb}, {}]> : tensor<64x8xf32>
  %1 = nn.matmul "km,kn->mn" %0, %0 : (tensor<64x8xf32>, tensor<64x8xf32>) -> tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

// A collective works on flat views.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @{{forward0|after}}(
// CHECK:       exec.reduce_scatter {{.*}} sum over <#mesh, {x}> : memref<32xf32>, memref<16xf32>
#mesh = #dist.mesh<x = 2>
!t = tensor<8x4xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}, {}], sum{x}>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>}) {
  return %a : !t
}
