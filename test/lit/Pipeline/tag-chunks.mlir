// RUN: dist-opt %s --split-input-file --verify-diagnostics --dist-tag-chunks | FileCheck %s

// Split points give chunks, and each tensor lives on the stages that use it.
// CHECK-LABEL: func.func @main
// CHECK-SAME:  "tied", dist.role = "parameter", dist.stages = array<i64: 0, 1>
// CHECK-SAME:  "x", dist.stages = array<i64: 0>
// CHECK-SAME:  "labels", dist.stages = array<i64: 1>
// CHECK-SAME:  -> (tensor<4xf32> {dist.stages = array<i64: 1>})
// CHECK-NEXT:  nn.mul {{.*}}<F, chunk 0, stages [0]>
// CHECK-NEXT:  nn.div {{.*}}<F, chunk 1, stages [1]>
// CHECK-NEXT:  nn.sub {{.*}}<F, chunk 1, stages [1]>
!t = tensor<4xf32>
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%w: !t {dist.name = "tied", dist.role = "parameter"},
                  %x: !t {dist.name = "x"}, %labels: !t {dist.name = "labels"}) -> !t {
    %0 = nn.mul %x, %w : !t
    dist.split_point
    %1 = nn.div %0, %w : !t
    %2 = nn.sub %1, %labels : !t
    return %2 : !t
  }
}

// -----

// Gradients return to their chunks, and a tied weight's two gradients are added after the micro-batches.
// CHECK-LABEL: func.func @main
// CHECK:       nn.sin {{.*}}<I, chunk 1, stages [1]>
// CHECK-NEXT:  nn.cos {{.*}}<W, chunk 1, stages [1]>
// CHECK-NEXT:  nn.tanh {{.*}}<W, chunk 0, stages [0]>
// CHECK-NEXT:  nn.add {{.*}}<after, chunk 0, stages [0, 1]>
// CHECK-NEXT:  nn.sub {{.*}}<after, chunk 0, stages [0, 1]>
!t = tensor<4xf32>
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%w: !t {dist.role = "parameter"}, %x: !t) -> (!t {dist.updates = 0}) {
    %0 = nn.mul %x, %w : !t
    dist.split_point
    %1 = nn.mul %0, %w : !t
    %2 = nn.sin %1 {dist.place = #dist.place<I>} : !t
    %3 = nn.cos %2 {dist.place = #dist.place<W>} : !t
    dist.split_point backward
    %4 = nn.tanh %2 {dist.place = #dist.place<W>} : !t
    %5 = nn.add %3, %4 {dist.place = #dist.place<W>} : !t
    %6 = nn.sub %w, %5 {dist.place = #dist.place<after>} : !t
    return %6 : !t
  }
}

// -----

// A value that depends on no weight is computed in each chunk, and not sent.
// CHECK-LABEL: func.func @main
// CHECK-DAG:   %[[FIRST:.+]] = nn.cos {{.*}}<F, chunk 0, stages [0]>
// CHECK-DAG:   %[[SECOND:.+]] = nn.cos {{.*}}<F, chunk 1, stages [1]>
// CHECK:       nn.mul %arg0, %[[FIRST]]
// CHECK:       nn.add %{{.+}}, %[[SECOND]]
!t = tensor<4xf32>
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%w: !t {dist.role = "parameter"}, %angles: !t) -> !t {
    %0 = nn.cos %angles : !t
    %1 = nn.mul %w, %0 : !t
    dist.split_point
    %2 = nn.add %1, %0 : !t
    return %2 : !t
  }
}

// -----

// In a tagged program, a new op joins its earliest user.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  nn.neg {{.*}}<F, chunk 1, stages [1]>
!t = tensor<4xf32>
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%x: !t) -> (!t, !t) {
    %0 = nn.neg %x : !t
    %1 = nn.sin %0 {dist.place = #dist.place<F, chunk 1, stages [1]>} : !t
    %2 = nn.cos %0 {dist.place = #dist.place<I, chunk 0, stages [0]>} : !t
    return %1, %2 : !t, !t
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<pp = 3 stages>} {
  // expected-error @below {{the split points make 2 chunks, but the mesh has 3 stages}}
  func.func @main() {
    dist.split_point
    return
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main() {
    // expected-error @below {{goes back past the first chunk}}
    dist.split_point backward
    return
  }
}
