// RUN: dist-opt %s --import-stablehlo --split-input-file --verify-diagnostics

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{has too few operands}}
  %0 = "stablehlo.add"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{has too many operands}}
  %0 = "stablehlo.negate"(%a, %a) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{has too few results}}
  "stablehlo.reshape"(%a) : (tensor<4xf32>) -> ()
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{has attributes that do not fit its types}}
  %0 = "stablehlo.iota"() <{iota_dimension = array<i64>}> : () -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{has attributes that do not fit its types}}
  %0 = "stablehlo.broadcast_in_dim"(%a) <{broadcast_dimensions = array<i64>}> : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{needs 1 numbers for strides}}
  %0 = "stablehlo.slice"(%a) <{start_indices = array<i64: 0>}> : (tensor<4xf32>) -> tensor<4xf32>
  return
}
