// RUN: dist-opt %s --dist-pipeline --nn-rematerialize | FileCheck %s

!t = tensor<8x8xf32>

// The last product needs `%kept` anyway, so its square is made again. A matmul cannot compute `%stored` as it goes,
// and the operand of `%alone` is not there any more.
// CHECK:      %[[KEPT:.+]] = nn.matmul
// CHECK-NEXT: nn.mul %[[KEPT]], %[[KEPT]]
// CHECK:      nn.tanh
// CHECK:      nn.exp
// CHECK-COUNT-6: nn.matmul
// CHECK-NEXT: %[[AGAIN:.+]] = nn.mul %[[KEPT]], %[[KEPT]]
// CHECK-NEXT: nn.add %{{.+}}, %[[AGAIN]]
// CHECK-NOT:  nn.{{tanh|exp}}
func.func @main(%x: !t) -> !t {
  %kept = nn.matmul "mk,kn->mn" %x, %x : (!t, !t) -> !t
  %square = nn.mul %kept, %kept : !t
  %stored = nn.tanh %kept : !t
  %0 = nn.matmul "mk,kn->mn" %square, %stored : (!t, !t) -> !t
  %alone = nn.exp %0 : !t
  %1 = nn.matmul "mk,kn->mn" %alone, %x : (!t, !t) -> !t
  %2 = nn.matmul "mk,kn->mn" %1, %x : (!t, !t) -> !t
  %3 = nn.matmul "mk,kn->mn" %2, %x : (!t, !t) -> !t
  %4 = nn.matmul "mk,kn->mn" %3, %x : (!t, !t) -> !t
  %5 = nn.matmul "mk,kn->mn" %4, %x : (!t, !t) -> !t
  %6 = nn.matmul "mk,kn->mn" %5, %stored : (!t, !t) -> !t
  %7 = nn.add %6, %square : !t
  %8 = nn.add %7, %alone : !t
  %9 = nn.matmul "mk,kn->mn" %8, %kept : (!t, !t) -> !t
  return %9 : !t
}
