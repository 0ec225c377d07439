// RUN: dist-opt %s --split-input-file --verify-diagnostics | FileCheck %s

// Formulas are printed in their normal form.
// CHECK: tensor<?x4x?xf32, #dist.sizes<"2 * n + 1", "m * n - m">>
func.func @f(%x: tensor<?x4x?xf32, #dist.sizes<"floordiv(8 * n + 5, 4)", "(n - 1) * m">>) {
  return
}

// -----

// expected-error @+1 {{n +}}
func.func @f(%x: tensor<?xf32, #dist.sizes<"n +">>) {
  return
}

// -----

!n = tensor<?xf32, #dist.sizes<"n">>
!m = tensor<?xf32, #dist.sizes<"m">>
func.func @f(%x: !n, %y: !m) {
  // expected-error @+1 {{'nn.add' op}}
  %0 = "nn.add"(%x, %y) : (!n, !m) -> !n
  return
}
