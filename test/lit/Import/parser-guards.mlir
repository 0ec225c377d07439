// RUN: split-file %s %t
// RUN: %{exits-1} dist-opt %t/dims.mlir 2>&1 | FileCheck %s --check-prefix=DIMS
// RUN: %{exits-1} dist-opt %t/scalar.mlir 2>&1 | FileCheck %s --check-prefix=SCALAR
// RUN: %{exits-1} dist-opt %t/concat.mlir 2>&1 | FileCheck %s --check-prefix=CONCAT
// RUN: dist-opt %t/quoted.mlir

// DIMS: dims.mlir:3: error: expected a list of dims, as in [0, 1]
// SCALAR: scalar.mlir:2: error: linalg.map needs tensors as its ins and outs
// CONCAT: concat.mlir:2: error: tensor.concat needs a dim, counted from 0

//--- dims.mlir
func.func @main(%x: tensor<4x4xf32>) {
  %0 = linalg.transpose ins(%x : tensor<4x4xf32>) outs(%x : tensor<4x4xf32>)
      permutation = [1 0]
  return
}

//--- scalar.mlir
func.func @main(%x: tensor<4xf32>, %s: f32) {
  %0 = linalg.map { arith.addf } ins(%x, %s : tensor<4xf32>, f32) outs(%x : tensor<4xf32>)
  return
}

//--- concat.mlir
func.func @main(%x: tensor<2xf32>) {
  %0 = tensor.concat dim(-1) %x, %x : (tensor<2xf32>, tensor<2xf32>) -> tensor<4xf32>
  return
}

//--- quoted.mlir
// Comments and strings may hold anything, such as tensor.concat dim(-1).
func.func @main() attributes {note = "\" linalg.map { } () dimensions = 0"} {
  return
}
