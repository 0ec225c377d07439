// RUN: dist-opt %s --split-input-file --dist-pipeline | FileCheck %s

#sharded = #dist.sharding<#dist.mesh<x = 2>, [{}, {x}]>

// A contraction runs as a GEMM.
// CHECK: nn.matmul "ac,cb->ab" {{.*}} -> tensor<4x3xf32>
// CHECK-NOT: linalg.generic
func.func @main(%a: tensor<4x8xf32>, %b: tensor<8x6xf32> {dist.sharding = #sharded}) -> tensor<4x6xf32> {
  %zeros = arith.constant dense<0.0> : tensor<4x6xf32>
  %0 = linalg.matmul ins(%a, %b : tensor<4x8xf32>, tensor<8x6xf32>)
      outs(%zeros : tensor<4x6xf32>) -> tensor<4x6xf32>
  return %0 : tensor<4x6xf32>
}

// -----

#sharded = #dist.sharding<#dist.mesh<x = 2>, [{x}]>

// An elementwise op becomes a map, which fuses. Its index starts at the shard's offset.
// CHECK: dist.block_offset 8 over
// CHECK: linalg.map ins(%{{.*}} : tensor<4xi64>)
// CHECK-NOT: linalg.index
func.func @main() -> (tensor<8xi32> {dist.sharding = #sharded}) {
  %0 = tensor.generate {
  ^bb0(%i: index):
    %1 = arith.index_cast %i : index to i32
    tensor.yield %1 : i32
  } : tensor<8xi32>
  return %0 : tensor<8xi32>
}
