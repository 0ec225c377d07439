// RUN: dist-opt %s --split-input-file --verify-diagnostics --nn-decompose %{before-dist-prune} | FileCheck %s

// A dynamic dim gets a name, and one program serves ranks whose shards may differ.
// CHECK: module attributes {dist.ranks = array<i64: 0, 4, 0, 2>}
// CHECK: nn.matmul {{.*}} -> tensor<?x3xf32, #dist.sizes<"shard(arg0.0, 4, @0)">>
// CHECK: dist.exchange {{.*}} shape ["arg0.0", 6] {{.*}} -> tensor<?x6xf32, #dist.sizes<"arg0.0">>
#mesh = #dist.mesh<x = 4, y = 2>
func.func @main(%x: tensor<?x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>},
                %w: tensor<8x6xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {y}]>})
    -> (tensor<?x6xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {}]>}) {
  %0 = nn.matmul "mk,kn->mn" %x, %w : (tensor<?x8xf32>, tensor<8x6xf32>) -> tensor<?x6xf32>
  return %0 : tensor<?x6xf32>
}

// -----

// A dynamic dim that arrives unsharded is sharded with no communication.
// CHECK:      dist.block_offset "arg0.0" over <#mesh, {x}>
// CHECK-NEXT: nn.dynamic_slice {{.*}} -> tensor<?xf32, #dist.sizes<"shard(arg0.0, 4, @0)">>
#mesh = #dist.mesh<x = 4>
func.func @main(%x: tensor<?xf32> {dist.sharding = #dist.sharding<#mesh, [{}]>})
    -> (tensor<?xf32> {dist.sharding = #dist.sharding<#mesh, [{x}]>}) {
  return %x : tensor<?xf32>
}

// -----

// A norm along a dynamic dim divides by its named size.
// CHECK: nn.named_size "arg0.0"
func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %0 = nn.rms_norm %x epsilon 0.001 : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @main(%x: tensor<?xf32>) {
  // expected-error @+1 {{cannot change the dynamic dim 0}}
  %0 = nn.slice %x from [1] by [1] : tensor<?xf32> -> tensor<?xf32>
  return
}

// -----

func.func @main(%x: tensor<?xf32>) {
  // expected-error @+1 {{needs dynamic dims on both sides, or on neither}}
  %0 = nn.reshape %x : tensor<?xf32> -> tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{dim 0 is dynamic, so it has no sized factors}}
func.func @main(%x: tensor<?xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2>, [3 * 4{x}]>}) {
  return
}
