// RUN: dist-opt %s --import-stablehlo --canonicalize --split-input-file --verify-diagnostics | FileCheck %s

// A body that returns the update sets.
// CHECK: nn.scatter set "*,a->a" %arg0[%{{.*}}] with %arg2
!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %i: tensor<2xi32>, %u: tensor<2xf32>) -> tensor<4xf32> {
  %0 = "stablehlo.scatter"(%a, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%x: !s, %y: !s):
    "stablehlo.return"(%y) : (!s) -> ()
  }) : (tensor<4xf32>, tensor<2xi32>, tensor<2xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %i: tensor<200xi32>, %u: tensor<200xf32>) {
  // expected-error @below {{is supported with this body only for up to 128 indices, not 200; if they are distinct, pass unique_indices=True}}
  %0 = "stablehlo.scatter"(%a, %i, %u) <{scatter_dimension_numbers = #stablehlo.scatter<inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.sine"(%x) : (!s) -> !s
    "stablehlo.return"(%r) : (!s) -> ()
  }) : (tensor<4xf32>, tensor<200xi32>, tensor<200xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>, %i: tensor<2x1xi32>) {
  // expected-error @below {{needs integer indices of shape [3, 1]}}
  %0 = "stablehlo.gather"(%a, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>}> : (tensor<4xf32>, tensor<2x1xi32>) -> tensor<3xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>, %i: tensor<2xi32>) {
  // expected-error @below {{needs each dim of its table to be a window's, a collapsed or a batching dim}}
  %0 = "stablehlo.gather"(%a, %i) <{dimension_numbers = #stablehlo.gather<start_index_map = [0], index_vector_dim = 1>}> : (tensor<4xf32>, tensor<2xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>, %i: tensor<1xi32>) {
  // expected-error @below {{has a window that is larger than dim 0}}
  %0 = "stablehlo.gather"(%a, %i) <{dimension_numbers = #stablehlo.gather<offset_dims = [0], start_index_map = [0]>}> : (tensor<4xf32>, tensor<1xi32>) -> tensor<5xf32>
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4x4xf32>, %i: tensor<i32>) {
  // expected-error @below {{needs an index for each dim in its map}}
  %0 = "stablehlo.gather"(%a, %i) <{dimension_numbers = #stablehlo.gather<collapsed_slice_dims = [0, 1], start_index_map = [0, 1]>}> : (tensor<4x4xf32>, tensor<i32>) -> !s
  return
}
