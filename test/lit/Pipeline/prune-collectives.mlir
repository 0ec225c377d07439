// 3 rows over 4 ranks leave one with none. It still takes part in the reduction.
// RUN: dist-opt %s --dist-pipeline=rank=3 --canonicalize | FileCheck %s

// CHECK: dist.all_reduce {{.*}}sum over {x}
// CHECK: func.func @main(%arg0: tensor<0xf32>
#sharded = #dist.sharding<#dist.mesh<x = 4>, [{x}]>
func.func @main(%a: tensor<3xf32> {dist.sharding = #sharded}) -> (tensor<3xf32> {dist.sharding = #sharded}) {
  %0 = nn.reduce sum %a over [0] : tensor<3xf32> -> tensor<f32>
  %1 = nn.sin %0 : tensor<f32>
  %2 = nn.broadcast %1 to [] : tensor<f32> -> tensor<3xf32>
  return %2 : tensor<3xf32>
}
