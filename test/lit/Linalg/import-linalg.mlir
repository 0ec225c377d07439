// RUN: dist-opt %s --split-input-file --import-linalg --canonicalize --mlir-print-local-scope | FileCheck %s

// A reduction starts from nothing, and its initial value is added afterwards.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[ZEROS:.*]] = nn.constant {{.*}} dense<0.000000e+00> : tensor<4x2xf32>
// CHECK-NEXT: %[[PRODUCT:.*]] = linalg.generic {{.*}} ins(%arg0, %arg1 : {{.*}}) outs(%[[ZEROS]] : {{.*}}) attrs = {blank_outs, nn.module = "proj"}
// CHECK: nn.add %[[PRODUCT]], %arg2 {nn.module = "proj"}
func.func @main(%a: tensor<4x8xf32>, %b: tensor<8x2xf32>, %c: tensor<4x2xf32>) -> tensor<4x2xf32> {
  %0 = linalg.matmul {nn.module = "proj"} ins(%a, %b : tensor<4x8xf32>, tensor<8x2xf32>)
      outs(%c : tensor<4x2xf32>) -> tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}

// -----

// Scalars move into the body, and the canonicaliser leaves them there.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: nn.constant
// CHECK-NEXT: linalg.generic {{.*}} ins(%arg0, %arg1 : tensor<4xf32>, tensor<f32>)
// CHECK-NEXT: ^bb0(%[[X:.*]]: f32, %[[SCALE:.*]]: f32, %{{.*}}: f32):
// CHECK-NEXT: %[[TWO:.*]] = arith.constant 2.0
// CHECK-NEXT: %[[TWICE:.*]] = arith.mulf %[[SCALE]], %[[TWO]]
// CHECK-NEXT: arith.mulf %[[X]], %[[TWICE]]
func.func @main(%x: tensor<4xf32>, %scale: tensor<f32>) -> tensor<4xf32> {
  %two = arith.constant 2.0 : f32
  %0 = tensor.extract %scale[] : tensor<f32>
  %1 = arith.mulf %0, %two : f32
  %2 = tensor.empty() : tensor<4xf32>
  %3 = linalg.map ins(%x : tensor<4xf32>) outs(%2 : tensor<4xf32>) (%in: f32, %out: f32) {
    %4 = arith.mulf %in, %1 : f32
    linalg.yield %4 : f32
  }
  return %3 : tensor<4xf32>
}

// -----

// What computes nothing is a view, and an op's sharding outlives the op.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: %[[VIEW:.*]] = nn.transpose %arg0 by [1, 0]
// CHECK-NEXT: %[[SHARDED:.*]] = dist.constraint %[[VIEW]] to <{{.*}}, [{x}, {}]>
// CHECK-NEXT: return %[[SHARDED]]
func.func @main(%x: tensor<4x8xf32>) -> tensor<8x4xf32> {
  %0 = tensor.empty() : tensor<8x4xf32>
  %1 = linalg.transpose ins(%x : tensor<4x8xf32>) outs(%0 : tensor<8x4xf32>) permutation = [1, 0]
      {dist.sharding = [#dist.sharding<#dist.mesh<x = 2>, [{x}, {}]>]}
  return %1 : tensor<8x4xf32>
}

// -----

// A lookup is a gather, with no indices for a dim that a loop runs along.
// CHECK-LABEL: func.func @main
// CHECK-NEXT: nn.gather "*b,a->ab" %arg0[%arg1]
// CHECK-NEXT: return
func.func @main(%table: tensor<9x2xf32>, %ids: tensor<4xi64>) -> tensor<4x2xf32> {
  %0 = tensor.generate {
  ^bb0(%i: index, %h: index):
    %id = tensor.extract %ids[%i] : tensor<4xi64>
    %row = arith.index_cast %id : i64 to index
    %element = tensor.extract %table[%row, %h] : tensor<9x2xf32>
    tensor.yield %element : f32
  } : tensor<4x2xf32>
  return %0 : tensor<4x2xf32>
}
