// RUN: dist-opt %s --split-input-file %{before-dist-outline} \
// RUN:   | dist-opt --split-input-file --dist-outline | FileCheck %s

// Each chunk and direction is a task, and so is each transfer. The phases I and W share a task.
// Each saved activation is an operand of the backward task.
// CHECK-LABEL: func.func private @forward0(
// CHECK:       func.func private @backward0(
// CHECK-NEXT:  nn.div {{.*}}<B, chunk 0, stages [0]>
// CHECK-NEXT:  nn.sub {{.*}}<B, chunk 0, stages [0]>
// CHECK:       func.func @main
// CHECK-NEXT:  %[[Y:.+]] = dist.task @forward0(%arg0)
// CHECK-NEXT:  %[[SENT:.+]] = dist.task transfer @forward0.to1(%[[Y]]) {{.*}}stages [0, 1]
// CHECK-NEXT:  %[[SAVED:.+]] = dist.task @forward1(%[[SENT]])
// CHECK-NEXT:  %[[DY:.+]] = dist.task @backward1(%[[SAVED]])
// CHECK-NEXT:  %[[BACK:.+]] = dist.task transfer @backward1.to0(%[[DY]])
// CHECK-NEXT:  dist.task @backward0(%[[BACK]], %[[Y]])
!t = tensor<4xf32>
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%w: !t {dist.role = "parameter"}) -> !t {
    %0 = nn.cumsum %w along 0 : !t
    dist.split_point
    %1 = nn.cumsum %0 along 0 : !t
    %2 = nn.neg %1 {dist.place = #dist.place<I>} : !t
    dist.split_point backward
    %3 = nn.div %2, %0 {dist.place = #dist.place<I>} : !t
    %4 = nn.sub %3, %0 {dist.place = #dist.place<W>} : !t
    return %4 : !t
  }
}

// -----

// An accumulator starts from its reduction's identity, and each micro-batch updates it.
// CHECK-LABEL: func.func private @before(
// CHECK-NEXT:  nn.constant {{.*}}dense<0xFF800000>
// CHECK:       func.func private @forward0({{.*}}dist.updates = 1
// CHECK:       dist.accumulate {{.*}} into %arg1
// CHECK:       func.func @main
// CHECK-NEXT:  %[[START:.+]] = dist.task @before()
// CHECK-NEXT:  %[[TOTAL:.+]] = dist.task @forward0(%arg0, %[[START]])
// CHECK-NEXT:  dist.task @after(%[[TOTAL]])
#mesh = #dist.mesh<mb = 2 time>
func.func @main(%x: tensor<8xf32>) -> tensor<f32> {
  %0 = dist.constraint %x to <#mesh, [{mb}]> : tensor<8xf32>
  %1 = nn.reduce max %0 over [0] : tensor<8xf32> -> tensor<f32>
  return %1 : tensor<f32>
}

// -----

// A value that is free to compute from a saved value is computed again, and not saved beside it.
// CHECK-LABEL: func.func private @backward0(
// CHECK-NEXT:  nn.sigmoid %arg0
// CHECK:       func.func @main
// CHECK-NEXT:  %[[SAVED:.+]]:2 = dist.task @forward0
// CHECK-NEXT:  dist.task @backward0(%[[SAVED]]#0)
!t = tensor<4xf32>
func.func @main(%w: !t {dist.role = "parameter"}) -> (!t, !t) {
  %0 = nn.cumsum %w along 0 : !t
  %1 = nn.sigmoid %0 : !t
  %2 = nn.cumsum %1 along 0 : !t
  %3 = nn.mul %0, %1 {dist.place = #dist.place<I>} : !t
  return %2, %3 : !t, !t
}
