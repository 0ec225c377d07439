// RUN: dist-opt %s --nn-fuse | FileCheck %s

!t = tensor<8x8xf32>
!v = tensor<8xf32>

// Of a chain, only the end is stored.
// CHECK-LABEL: func.func @chain
// CHECK-NEXT:  nn.exp %arg0 :
// CHECK-NEXT:  nn.transpose %{{.+}} by [1, 0] :
// CHECK-NEXT:  nn.tanh %{{.+}} {exec.fusion
func.func @chain(%a: !t) -> !t {
  %0 = nn.exp %a : !t
  %1 = nn.transpose %0 by [1, 0] : !t -> !t
  %2 = nn.tanh %1 : !t
  return %2 : !t
}

// A reduction computes its input as it goes, but a GEMM reads memory.
// CHECK-LABEL: func.func @readers
// CHECK-NEXT:  nn.sin %arg0 :
// CHECK-NEXT:  nn.cos %arg0 {exec.fusion
func.func @readers(%a: !t) -> (!v, !t) {
  %0 = nn.sin %a : !t
  %1 = nn.cos %a : !t
  %2 = nn.reduce sum %0 over [1] : !t -> !v
  %3 = nn.matmul "mk,kn->mn" %1, %a : (!t, !t) -> !t
  return %2, %3 : !v, !t
}

// A value that is broadcast is stored, so that it is computed once.
// CHECK-LABEL: func.func @broadcast
// CHECK-NEXT:  nn.exp %arg0 {exec.fusion = [[#KERNEL:]]
// CHECK-NOT:   exec.fusion = [[#KERNEL]]
// CHECK:       return
func.func @broadcast(%v: !v, %a: !t) -> !t {
  %0 = nn.exp %v : !v
  %1 = nn.broadcast %0 to [0] : !v -> !t
  %2 = nn.mul %1, %a : !t
  return %2 : !t
}

// A value and its user are stored by one kernel.
// CHECK-LABEL: func.func @two_results
// CHECK-NEXT:  nn.exp %arg0 {exec.fusion = [[#KERNEL:]]
// CHECK-NEXT:  nn.neg %{{.+}} {exec.fusion = [[#KERNEL]]
func.func @two_results(%a: !t) -> (!t, !t) {
  %0 = nn.exp %a : !t
  %1 = nn.neg %0 : !t
  return %0, %1 : !t, !t
}

// With two readers, a costly op is stored, while a mask and its use are
// recomputed.
// CHECK-LABEL: func.func @shared
// CHECK-NOT:   exec.fusion
// CHECK:       nn.exp %arg0 {exec.fusion
func.func @shared(%a: !t) -> (!v, !v, !v, !v) {
  %rows = nn.iota along 0 : tensor<8x8xi64>
  %columns = nn.iota along 1 : tensor<8x8xi64>
  %mask = nn.compare ge %rows, %columns : tensor<8x8xi64>
  %zero = nn.constant dense<0.0> : !t
  %masked = nn.select %mask, %a, %zero : !t
  %exp = nn.exp %a : !t
  %0 = nn.reduce sum %masked over [0] : !t -> !v
  %1 = nn.reduce max %masked over [1] : !t -> !v
  %2 = nn.reduce sum %exp over [0] : !t -> !v
  %3 = nn.reduce max %exp over [1] : !t -> !v
  return %0, %1, %2, %3 : !v, !v, !v, !v
}

// Each reader widens a tensor for itself, so that it is stored in the narrow type.
// CHECK-LABEL: func.func @widened
// CHECK-NEXT:  nn.exp %arg0 {exec.fusion
// CHECK-NOT:   exec.fusion
func.func @widened(%a: tensor<8x8xbf16>) -> (!v, !v) {
  %exp = nn.exp %a : tensor<8x8xbf16>
  %wide = nn.convert %exp : tensor<8x8xbf16> -> !t
  %0 = nn.reduce sum %wide over [0] : !t -> !v
  %1 = nn.reduce max %wide over [1] : !t -> !v
  return %0, %1 : !v, !v
}
