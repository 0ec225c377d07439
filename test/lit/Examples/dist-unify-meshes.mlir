// RUN: %{compact-opt} %s --dist-unify-meshes | FileCheck %s --match-full-lines
// Two ways to divide the same four ranks become one mesh.
func.func @main(%x: tensor<4x4xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2, y = 2>, [{x}, {y}]>})
    -> (tensor<4x4xf32> {dist.sharding = #dist.sharding<#dist.mesh<z = 4>, [{z}, {}]>}) {
  return %x : tensor<4x4xf32>
}

// CHECK{LITERAL}: #mesh = #dist.mesh<all = 4>
// CHECK{LITERAL}: #all-R = #dist.sharding<#mesh, [{all}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4x4xf32> {dist.sharding = #dist.sharding<#mesh, [{all:(1)2}, {all:(2)2}]>}) -> (tensor<4x4xf32> {dist.sharding = #all-R}) {
// CHECK-NEXT{LITERAL}:     return %arg0 : tensor<4x4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
