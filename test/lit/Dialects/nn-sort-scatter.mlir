// RUN: dist-opt %s --split-input-file --verify-diagnostics | FileCheck %s

!t = tensor<4x8xf32>
!i = tensor<4xi64>

// CHECK-LABEL: func.func @syntax
func.func @syntax(%a: !t, %flags: tensor<4x8xi1>, %i: !i) {
  // CHECK-NEXT: nn.argsort %arg1, %arg0 along 1 : (tensor<4x8xi1>, tensor<4x8xf32>) -> tensor<4x8xi64>
  %0 = nn.argsort %flags, %a along 1 : (tensor<4x8xi1>, !t) -> tensor<4x8xi64>
  // CHECK-NEXT: nn.scatter set "*h,t->th" %arg0[%arg2] with %arg0 : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4xi64>) -> tensor<4x8xf32>
  %1 = nn.scatter set "*h,t->th" %a[%i] with %a : (!t, !t, !i) -> !t
  // CHECK-NEXT: nn.scatter max
  %2 = nn.scatter max "*h,t->th" %a[%i] with %a : (!t, !t, !i) -> !t
  return
}

// -----

func.func @f(%a: tensor<4xf32>) {
  // expected-error @below {{needs a dim of a tensor of rank 1, not -1}}
  %0 = nn.argsort %a along -1 : (tensor<4xf32>) -> tensor<4xi64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{expected 1 or more operands}}
  %0 = nn.argsort along 0 : () -> tensor<4xi64>
  return
}

// -----

func.func @f(%a: tensor<4xf32>, %i: tensor<3xi64>) {
  // expected-error @below {{has the sizes 4 and 3 for 't'}}
  %0 = nn.scatter mul "*,t->t" %a[%i] with %a
      : (tensor<4xf32>, tensor<4xf32>, tensor<3xi64>) -> tensor<4xf32>
  return
}
