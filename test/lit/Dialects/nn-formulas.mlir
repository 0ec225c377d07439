// RUN: dist-opt %s --split-input-file --verify-diagnostics | dist-opt --split-input-file | FileCheck %s

// CHECK-LABEL: @functions
func.func @functions(%x: tensor<4xf32>) {
  // CHECK: nn.tan %{{.*}} : tensor<4xf32>
  %tan = nn.tan %x : tensor<4xf32>
  // CHECK: nn.asin %{{.*}} : tensor<4xf32>
  %asin = nn.asin %x : tensor<4xf32>
  // CHECK: nn.acos %{{.*}} : tensor<4xf32>
  %acos = nn.acos %x : tensor<4xf32>
  // CHECK: nn.atan %{{.*}} : tensor<4xf32>
  %atan = nn.atan %x : tensor<4xf32>
  // CHECK: nn.sinh %{{.*}} : tensor<4xf32>
  %sinh = nn.sinh %x : tensor<4xf32>
  // CHECK: nn.cosh %{{.*}} : tensor<4xf32>
  %cosh = nn.cosh %x : tensor<4xf32>
  // CHECK: nn.asinh %{{.*}} : tensor<4xf32>
  %asinh = nn.asinh %x : tensor<4xf32>
  // CHECK: nn.acosh %{{.*}} : tensor<4xf32>
  %acosh = nn.acosh %x : tensor<4xf32>
  // CHECK: nn.atanh %{{.*}} : tensor<4xf32>
  %atanh = nn.atanh %x : tensor<4xf32>
  return
}

// -----

// CHECK-LABEL: @convolutions
func.func @convolutions(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>, %half: tensor<4x2x3xf32>) {
  // CHECK: nn.convolution "ncw,ocw->now" %{{.*}} from [-1] by [2] spaced [1] dilated [1] :
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [-1] by [2] spaced [1] dilated [1]
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x4xf32>
  // CHECK: dilated [2] feature_groups 2 :
  %1 = nn.convolution "ncw,ocw->nwo" %x, %half from [0] by [1] spaced [1] dilated [2] feature_groups 2
      : (tensor<2x4x8xf32>, tensor<4x2x3xf32>) -> tensor<2x13x4xf32>
  // CHECK: dilated [1] batch_groups 2 :
  %2 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1] batch_groups 2
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<1x6x6xf32>
  // CHECK: nn.convolution transposed "ncw,cow->now"
  %3 = nn.convolution transposed "ncw,cow->now" %x, %half from [0] by [2] spaced [1] dilated [1]
      : (tensor<2x4x8xf32>, tensor<4x2x3xf32>) -> tensor<2x2x17xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{needs a spec like "nchw,ochw->nohw"}}
  %0 = nn.convolution "ncw,oiw->now" %x, %w from [0] by [1] spaced [1] dilated [1]
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{needs a start, a step, a spacing and a dilation for each spatial dim}}
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [] by [1] spaced [1] dilated [1]
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{needs steps, spacings and dilations of at least 1}}
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [0] spaced [1] dilated [1]
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{dilates its input past the limit of 4096 times}}
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [5000]
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x?xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{cannot slide along a dynamic dim}}
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1]
      : (tensor<2x4x?xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{cannot be transposed with a dilation or with batch groups}}
  %0 = nn.convolution transposed "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [2]
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{cannot have both feature groups and batch groups}}
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1] feature_groups 2 batch_groups 2
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{cannot split the dim 'c' into 3 groups}}
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1] feature_groups 3
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}

// -----

func.func @main(%x: tensor<2x5x8xf32>, %w: tensor<6x4x3xf32>) {
  // expected-error @below {{has sizes for 'c' that do not fit}}
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1]
      : (tensor<2x5x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x6xf32>
  return
}
