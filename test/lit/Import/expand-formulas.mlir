// RUN: dist-opt %s --nn-expand-formulas --split-input-file --verify-diagnostics --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s

// A 16-bit float is rounded once.
// CHECK:      %[[X:.*]] = nn.convert %arg0 {{.*}} -> tensor<4xf32>
// CHECK-DAG:  %[[SIN:.*]] = nn.sin %[[X]]
// CHECK-DAG:  %[[COS:.*]] = nn.cos %[[X]]
// CHECK:      nn.div %[[SIN]], %[[COS]]
// CHECK-NEXT: nn.convert {{.*}} -> tensor<4xbf16>
func.func @main(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  %0 = nn.tan %x : tensor<4xbf16>
  return %0 : tensor<4xbf16>
}

// -----

// The new ops keep the marks and the location, and the matmul reads the weight itself.
// CHECK:      %[[WINDOWS:.*]] = nn.windows %arg0 along [2] from [-1] by [2] spaced [1]
// CHECK-NEXT: nn.matmul "ncwW,ocW->now" %[[WINDOWS]], %arg1
// CHECK-SAME: {dist.recompute = 0 : i64, nn.full_precision, nn.module = "conv"}
// CHECK-SAME: loc("model.py":7:0)
func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x3xf32>) -> tensor<2x6x4xf32> {
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [-1] by [2] spaced [1] dilated [1]
      {dist.recompute = 0 : i64, nn.full_precision, nn.module = "conv"}
      : (tensor<2x4x8xf32>, tensor<6x4x3xf32>) -> tensor<2x6x4xf32> loc("model.py":7:0)
  return %0 : tensor<2x6x4xf32>
}

// -----

// Windows that tile the input, as those of a patch embedding do, are a reshape.
// CHECK:      %[[PATCHES:.*]] = nn.reshape %arg0 {{.*}} -> tensor<2x4x2x4xf32>
// CHECK-NEXT: nn.matmul "ncwW,ocW->now" %[[PATCHES]], %arg1
func.func @main(%x: tensor<2x4x8xf32>, %w: tensor<6x4x4xf32>) -> tensor<2x6x2xf32> {
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [4] spaced [1] dilated [1]
      : (tensor<2x4x8xf32>, tensor<6x4x4xf32>) -> tensor<2x6x2xf32>
  return %0 : tensor<2x6x2xf32>
}

// -----

// Dynamic dims stay dynamic.
// CHECK: nn.matmul "nNcwW,NocW->nNow" {{.*}} -> tensor<?x2x3x6xf32>
// CHECK: nn.atan2 {{.*}} : tensor<?x6x6xf32>
func.func @main(%x: tensor<?x4x8xf32>, %w: tensor<6x2x3xf32>) -> tensor<?x6x6xf32> {
  %0 = nn.convolution "ncw,ocw->now" %x, %w from [0] by [1] spaced [1] dilated [1] feature_groups 2
      : (tensor<?x4x8xf32>, tensor<6x2x3xf32>) -> tensor<?x6x6xf32>
  %1 = nn.atan %0 : tensor<?x6x6xf32>
  return %1 : tensor<?x6x6xf32>
}

// -----

// expected-error @below {{has a dynamic dim, but no argument has one}}
func.func @other(%x: tensor<?xf32>) {
  %0 = nn.atan %x : tensor<?xf32>
  return
}
