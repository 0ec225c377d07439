// RUN: dist-opt %s --import-stablehlo --split-input-file --verify-diagnostics | FileCheck %s

// Meshes, open dims, parts of axes and unreduced axes keep their meaning.
// CHECK:      #mesh = #dist.mesh<x = 4, y = 2>
// CHECK:      func.func @main(%[[A:.*]]: tensor<8x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x:(1)2, ?}, {}], sum{y}>})
// CHECK-NEXT: dist.constraint %[[A]] to <#mesh, [{}, {y, x}]>
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x":(1)2, ?}, {}], unreduced={"y"}>}) -> tensor<8x8xf32> {
  %0 = "sdy.sharding_constraint"(%a) <{sharding = #sdy.sharding<@mesh, [{}, {"y", "x"}]>}> : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

// A call is inlined, and a dot becomes an einsum with its batch dims first.
// CHECK-LABEL: func.func @main({{.*}}: tensor<3x2x4xf32>
// CHECK-NEXT:  nn.matmul "abc,cbC->baC"
// CHECK-NOT:   func.func
func.func @main(%a: tensor<3x2x4xf32>, %b: tensor<4x2x5xf32>) -> tensor<2x3x5xf32> {
  %0 = call @dot(%a, %b) : (tensor<3x2x4xf32>, tensor<4x2x5xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}
func.func private @dot(%a: tensor<3x2x4xf32>, %b: tensor<4x2x5xf32>) -> tensor<2x3x5xf32> {
  %0 = "stablehlo.dot_general"(%a, %b) <{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [1], rhs_batching_dimensions = [1], lhs_contracting_dimensions = [2], rhs_contracting_dimensions = [0]>}> : (tensor<3x2x4xf32>, tensor<4x2x5xf32>) -> tensor<2x3x5xf32>
  return %0 : tensor<2x3x5xf32>
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{'stablehlo.cholesky' op is not supported}}
  %0 = "stablehlo.cholesky"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4x2xf32>) {
  // expected-error @below {{needs distinct dims below 2 for permutation, not [2, 0]}}
  %0 = "stablehlo.transpose"(%a) <{permutation = array<i64: 2, 0>}> : (tensor<4x2xf32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{has results whose types do not follow from its operands}}
  %0 = "stablehlo.negate"(%a) : (tensor<4xf32>) -> tensor<5xf32>
  return
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4]>, sym_name = "mesh"}> : () -> ()
// expected-error @below {{has a bad annotation: the mesh has no axis "z"}}
func.func @main(%a: tensor<4xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"z"}]>}) {
  return
}

// -----

func.func @main() {
  // expected-error @below {{is recursive}}
  call @main() : () -> ()
  return
}
