// RUN: dist-opt %s --split-input-file %{before-dist-partition} \
// RUN:   | dist-opt --split-input-file --dist-partition | FileCheck %s --implicit-check-not=dist.ranks

// Even shardings give one program however large the mesh. The program records the global shapes.
// CHECK-LABEL: #dist.mesh<x = 1024, y = 2>
// CHECK:       dist.ranks = array<i64: 0, 1024, 0, 2>
// CHECK:       nn.tanh {{.*}} : tensor<4x3xf32>
// CHECK:       func.func @main(%arg0: tensor<4x3xf32> {{.*}}dist.shape = array<i64: 4096, 6>
#mesh = #dist.mesh<x = 1024, y = 2>
!t = tensor<4096x6xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>}) -> !t {
  %0 = nn.tanh %a : !t
  return %0 : !t
}

// -----

// 5 over 4 ranks is 2, 2, 1, 0, which makes three programs.
// CHECK-LABEL: #dist.mesh<x = 4>
// CHECK:       dist.ranks = array<i64: 0, 2>
// CHECK:       nn.tanh {{.*}} : tensor<2xf32>
// CHECK:       dist.ranks = array<i64: 2, 1>
// CHECK:       nn.tanh {{.*}} : tensor<1xf32>
// CHECK:       dist.ranks = array<i64: 3, 1>
// CHECK:       func.func @main(%arg0: tensor<0xf32>
#mesh = #dist.mesh<x = 4>
!t = tensor<5xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x}]>}) -> !t {
  %0 = nn.tanh %a : !t
  return %0 : !t
}

// -----

// 9 rows in 4 micro-batches are 3, 2, 2, 2: one program, whose task has a variant.
// CHECK-LABEL: #dist.mesh<mb = 4 time>
// CHECK:       dist.ranks = array<i64: 0, 4>
// CHECK:       func.func private @forward0(
// CHECK:       nn.tanh {{.*}} : tensor<3xf32>
// CHECK:       nn.update_slice
// CHECK:       func.func private @forward0.from1(
// CHECK:       nn.tanh {{.*}} : tensor<2xf32>
// CHECK:       dist.task @forward0({{.*}}) then [@forward0.from1] from [1]
#mesh = #dist.mesh<mb = 4 time>
!t = tensor<9xf32>
func.func @main(%a: !t) -> !t {
  %0 = dist.constraint %a to <#mesh, [{mb}]> : !t
  %1 = nn.tanh %0 : !t
  return %1 : !t
}

// -----

// Positions stay global: an iota adds its shard's offset.
// CHECK-LABEL: #dist.mesh<x = 2>
// CHECK:       dist.ranks
// CHECK-DAG:   nn.iota along 0 {{.*}}: tensor<4xi64>
// CHECK-DAG:   dist.block_offset 8 over <#mesh, {x}>
// CHECK:       nn.add
#mesh = #dist.mesh<x = 2>
func.func @main() -> (tensor<8xi64> {dist.sharding = #dist.sharding<#mesh, [{x}]>}) {
  %0 = nn.iota along 0 : tensor<8xi64>
  return %0 : tensor<8xi64>
}

// -----

// A lookup in a sharded table shifts the indices, and the partial results are summed.
// CHECK-LABEL: #dist.mesh<x = 2>
// CHECK:       dist.ranks
// CHECK:       dist.block_offset 64 over <#mesh, {x}>
// CHECK:       %[[LOCAL:.+]] = nn.sub
// CHECK:       nn.gather "*h,t->th" %{{.+}}[%[[LOCAL]]] {{.*}}(tensor<32x4xf32>, tensor<2xi64>)
// CHECK:       dist.all_reduce {{.*}}sum over {x}
#mesh = #dist.mesh<x = 2>
func.func @main(%table: tensor<64x4xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>}, %ids: tensor<2xi64>)
    -> (tensor<2x4xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {}]>}) {
  %0 = nn.gather "*h,t->th" %table[%ids] : (tensor<64x4xf32>, tensor<2xi64>) -> tensor<2x4xf32>
  return %0 : tensor<2x4xf32>
}

// -----

// An all-gather stacks its pieces, and a transpose puts them on the inner dim.
// CHECK-LABEL: #dist.mesh<x = 2>
// CHECK:       dist.ranks
// CHECK:       dist.all_gather {{.*}} : tensor<3x4xf32> -> tensor<2x3x4xf32>
// CHECK:       nn.transpose {{.*}} -> tensor<3x2x4xf32>
// CHECK:       nn.reshape {{.*}} -> tensor<3x8xf32>
#mesh = #dist.mesh<x = 2>
!t = tensor<3x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}, {x}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}, {}]>}) {
  return %a : !t
}
