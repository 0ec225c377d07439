// RUN: dist-opt %s --split-input-file --dist-pipeline \
// RUN:   | dist-opt --split-input-file --nn-fuse --nn-to-linalg | FileCheck %s

// A reduction and the maps around it are the sections of one kernel, which has
// local buffers for the values that pass between them.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @forward0(
// CHECK-NOT:   exec.alloc
// CHECK:       exec.launch @[[KERNEL:[^(]+]]
// CHECK-NEXT:  return
// CHECK:       func.func private @[[KERNEL]](%[[X:[^:]+]]: memref<8x4xf32>, %[[Y:[^:]+]]: memref<8x4xf32>)
// CHECK:       %[[EXP:.+]] = memref.alloca() : memref<8x4xf32>
// CHECK:       linalg.generic {{.*}} ins(%[[X]] : {{.*}}) outs(%[[EXP]] :
// CHECK:       %[[SUM:.+]] = memref.alloca() : memref<8xf32>
// CHECK:       linalg.generic {{.*}}"reduction"]} ins(%[[EXP]] : {{.*}}) outs(%[[SUM]] :
// CHECK:       linalg.generic {{.*}} ins(%[[EXP]], %[[SUM]] : {{.*}}) outs(%[[Y]] :
!t = tensor<8x4xf32>
func.func @main(%x: !t) -> !t {
  %0 = nn.exp %x : !t
  %1 = nn.reduce sum %0 over [1] : !t -> tensor<8xf32>
  %2 = nn.broadcast %1 to [0] : tensor<8xf32> -> !t
  %3 = nn.div %0, %2 : !t
  return %3 : !t
}

// -----

// A map that needs the sums of other rows is a kernel of its own.
// CHECK-LABEL:   module attributes {dist.mesh
// CHECK:         func.func private @forward0(
// CHECK-COUNT-2: exec.launch
// CHECK-NEXT:    return
!t = tensor<8x8xf32>
func.func @main(%x: !t) -> !t {
  %0 = nn.reduce sum %x over [1] : !t -> tensor<8xf32>
  %1 = nn.broadcast %0 to [1] : tensor<8xf32> -> !t
  %2 = nn.div %x, %1 : !t
  return %2 : !t
}

// -----

// Two sections fuse although a reduction over the columns lies between them.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @forward0(
// CHECK:       exec.launch @{{.+}}_reduce(
// CHECK-NOT:   exec.launch
// CHECK:       exec.launch @{{.+}}_rows(
// CHECK-NEXT:  return
!t = tensor<8x4xf32>
func.func @main(%x: !t) -> (!t, tensor<4xf32>) {
  %0 = nn.reduce sum %x over [1] : !t -> tensor<8xf32>
  %1 = nn.reduce sum %x over [0] : !t -> tensor<4xf32>
  %2 = nn.broadcast %0 to [0] : tensor<8xf32> -> !t
  %3 = nn.div %x, %2 : !t
  return %3, %1 : !t, tensor<4xf32>
}

// -----

// A long reduction with one output is split into parts, and the remainder is
// the last part.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       func.func private @forward0(
// CHECK:       exec.launch {{.*}} : memref<5xf32>, memref<f32>
// CHECK:       exec.launch {{.*}} : memref<64x16384xf32>, memref<64xf32>
// CHECK:       exec.launch {{.*}} : memref<65xf32>, memref<f32>
// CHECK-NEXT:  return
func.func @main(%x: tensor<1048581xf32>) -> tensor<f32> {
  %0 = nn.reduce sum %x over [0] : tensor<1048581xf32> -> tensor<f32>
  return %0 : tensor<f32>
}
