// RUN: dist-opt %s --split-input-file --verify-diagnostics

func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{needs a collective as the one use of each result}}
  %0 = dist.start %a : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#mesh = #dist.mesh<x = 2, y = 2>
func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{has collectives that cannot share a bucket}}
  %0:2 = dist.start %a, %a : tensor<4xf32>, tensor<4xf32>
  %1 = dist.all_reduce %0#0 to <#mesh, [{}]> sum over {x} : tensor<4xf32>
  %2 = dist.all_reduce %0#1 to <#mesh, [{}]> sum over {y} : tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<2x2xf32>) {
  // expected-error @below {{needs a 1-D result of 8 elements}}
  %0 = dist.pack %a, %a : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @main(%a: tensor<8xf32>) {
  // expected-error @below {{reaches past the end of its bucket}}
  %0 = dist.unpack %a from 5 : tensor<8xf32> -> tensor<2x2xf32>
  return
}

// -----

// The result's number of elements would wrap around to 0.
func.func @main(%a: tensor<8xf32>) {
  // expected-error @below {{reaches past the end of its bucket}}
  %0 = dist.unpack %a from 0 : tensor<8xf32> -> tensor<4294967296x4294967296xf32>
  return
}
