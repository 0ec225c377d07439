// RUN: dist-opt %s --split-input-file %{before-dist-outline} \
// RUN:   | dist-opt --split-input-file --dist-outline | FileCheck %s --implicit-check-not=dist.recompute

// A value that leaves a group is saved. The rest of each group is made again when the backward pass gets there.
// CHECK-LABEL: func.func private @forward0(
// CHECK-SAME:  -> (tensor<4xf32> {{[^(]*}}) {
// CHECK-LABEL: func.func private @backward0(
// CHECK-NEXT:  nn.cos
// CHECK-NEXT:  nn.neg
// CHECK-NEXT:  nn.exp
// CHECK-NEXT:  nn.div
!t = tensor<4xf32>
func.func @main(%w: !t {dist.role = "parameter"}) -> !t {
  %0 = nn.exp %w {dist.recompute = 0} : !t
  %1 = nn.cumsum %0 along 0 {dist.recompute = 0} : !t
  %2 = nn.cos %1 {dist.recompute = 1} : !t
  %3 = nn.neg %2 {dist.place = #dist.place<I>} : !t
  %4 = nn.div %3, %0 {dist.place = #dist.place<W>} : !t
  return %4 : !t
}

// -----

// A gather that is marked runs again, also behind a view, and only the shard is saved.
// CHECK-LABEL: func.func private @forward0(
// CHECK:       dist.all_gather
// CHECK-LABEL: func.func private @backward0(
// CHECK-NEXT:  dist.all_gather
// CHECK-NEXT:  nn.transpose
#mesh = #dist.mesh<x = 2>
!t = tensor<4x4xf32>
func.func @main(%w: !t {dist.role = "parameter", dist.sharding = #dist.sharding<#mesh, [{x}, {}]>}) -> !t {
  %0 = dist.constraint %w to <#mesh, [{}, {}]> {dist.recompute} : !t
  %1 = nn.transpose %0 by [1, 0] : !t -> !t
  %2 = nn.cumsum %1 along 0 : !t
  %3 = nn.div %2, %1 {dist.place = #dist.place<W>} : !t
  return %3 : !t
}
