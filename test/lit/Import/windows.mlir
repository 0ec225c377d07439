// RUN: dist-opt %s --import-stablehlo --canonicalize --split-input-file --verify-diagnostics | FileCheck %s

// A convolution keeps its layouts, and a reversal turns the kernel round.
// CHECK: nn.slice {{.*}} from [1, 0, 0] by [-1, 1, 1]
// CHECK: nn.convolution "adb,dbc->adc" {{.*}} from [0] by [1] spaced [1] dilated [1]
func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) -> tensor<1x3x2xf32> {
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64, window_reversal = array<i1: true>}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return %0 : tensor<1x3x2xf32>
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{needs dimension_numbers like [b, 0, f]x[0, i, o]->[b, 0, f]}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<raw>, batch_group_count = 1 : i64, feature_group_count = 1 : i64}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{needs a layout of 3 dims that has '0', not [b, 1, f]}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 1, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<4xf32>) {
  // expected-error @below {{needs operands of its result's rank}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64}> : (tensor<1x4x2xf32>, tensor<4xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{needs positive group counts, of which one is 1}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 0 : i64}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{cannot split a dim of 2 into 3 groups}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 3 : i64}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{needs 1 booleans for window_reversal}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64, window_reversal = array<i1>}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{needs positive strides, dilations and window sizes}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64, window_strides = array<i64: 0>}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{has a size, a stride or a padding past the limit of 2^30}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64, rhs_dilation = array<i64: 1099511627776>}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

func.func @main(%a: tensor<1x4x2xf32>, %w: tensor<2x2x2xf32>) {
  // expected-error @below {{dilates its input past the limit of 4096 times}}
  %0 = "stablehlo.convolution"(%a, %w) <{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, batch_group_count = 1 : i64, feature_group_count = 1 : i64, lhs_dilation = array<i64: 5000>}> : (tensor<1x4x2xf32>, tensor<2x2x2xf32>) -> tensor<1x3x2xf32>
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %g: tensor<4xf32>, %b: !s) {
  // expected-error @below {{needs a source of shape [3]}}
  %0 = "stablehlo.select_and_scatter"(%a, %g, %b) <{window_dimensions = array<i64: 2>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.compare"(%x, %y) <{comparison_direction = #stablehlo<comparison_direction GE>}> : (!s, !s) -> tensor<i1>
    "stablehlo.return"(%r) : (tensor<i1>) -> ()
  }, {
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.multiply"(%x, %y) : (!s, !s) -> !s
    "stablehlo.return"(%r) : (!s) -> ()
  }) : (tensor<4xf32>, tensor<4xf32>, !s) -> tensor<4xf32>
  return
}

// -----

!s = tensor<f32>
func.func @main(%a: tensor<4xf32>, %g: tensor<3xf32>, %b: !s) {
  // expected-error @below {{needs a first body that returns one i1}}
  %0 = "stablehlo.select_and_scatter"(%a, %g, %b) <{window_dimensions = array<i64: 2>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.multiply"(%x, %y) : (!s, !s) -> !s
    "stablehlo.return"(%r) : (!s) -> ()
  }, {
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.multiply"(%x, %y) : (!s, !s) -> !s
    "stablehlo.return"(%r) : (!s) -> ()
  }) : (tensor<4xf32>, tensor<3xf32>, !s) -> tensor<4xf32>
  return
}
