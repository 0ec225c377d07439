// A value is reduced once, even if a weight gradient uses it before an input gradient does.
// RUN: dist-opt %s %{before-dist-insert-reshard} --dist-insert-reshard --dist-verify=state=placed \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard

// CHECK:      %[[REPLICATED:.+]] = dist.reshard {{.*}}#dist.place<I,
// CHECK-NEXT: nn.sin %[[REPLICATED]]
// CHECK-NEXT: nn.cos %[[REPLICATED]]
#sharded = #dist.sharding<#dist.mesh<x = 2>, [{x}]>
func.func @main(%w: tensor<8xf32> {dist.role = "parameter", dist.sharding = #sharded}) -> (tensor<f32>, tensor<f32>) {
  %0 = nn.reduce sum %w over [0] {dist.place = #dist.place<I>} : tensor<8xf32> -> tensor<f32>
  %1 = nn.sin %0 {dist.place = #dist.place<W>} : tensor<f32>
  %2 = nn.cos %0 {dist.place = #dist.place<I>} : tensor<f32>
  return %1, %2 : tensor<f32>, tensor<f32>
}
