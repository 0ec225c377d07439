// RUN: dist-opt %s --split-input-file --verify-diagnostics --dist-unify-meshes | FileCheck %s

// Two ways to divide the same ranks are parts of one axis.
// CHECK: #dist.mesh<all = 6>
// CHECK: @main(%arg0: {{.*}} [{all:(1)2}, {all:(2)3}]>}) -> ({{.*}} [{all:(1)3}, {all:(3)2}]>})
func.func @main(%x: tensor<6x6xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2, y = 3>, [{x}, {y}]>})
    -> (tensor<6x6xf32> {dist.sharding = #dist.sharding<#dist.mesh<a = 3, b = 2>, [{a}, {b}]>}) {
  return %x : tensor<6x6xf32>
}

// -----

// From one sub-mesh to another, a value goes directly.
// CHECK: @main(%arg0: tensor<4xf32> {dist.home =
// CHECK-NEXT: dist.remesh %arg0 from <#{{.*}}, [{x}]> to <#{{.*}}, [{x}]>
// CHECK-NEXT: return
func.func @main(%x: tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2, ranks [0, 1]>, [{x}]>})
    -> (tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2, ranks [2, 3]>, [{x}]>}) {
  return %x : tensor<4xf32>
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 2>} {
  // expected-error @+1 {{has ranks that the program's mesh lacks}}
  func.func @main(%x: tensor<f32> {dist.sharding = #dist.sharding<#dist.mesh<ranks [2]>, []>}) {
    return
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 2, pp = 2 stages>} {
  // expected-error @+1 {{with stages or micro-batches, all meshes must be made of parts of the program's axes}}
  func.func @main(%x: tensor<f32> {dist.sharding = #dist.sharding<#dist.mesh<ranks [2]>, []>}) {
    return
  }
}

// -----

// expected-error @+1 {{the program's mesh must have each rank from 0 to 3}}
module attributes {dist.mesh = #dist.mesh<x = 2, ranks [1, 3]>} {
  func.func @main() {
    return
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 4>} {
  func.func @main(%x: tensor<f32>) {
    // expected-error @+1 {{can run only on the program's mesh}}
    %0 = nn.neg %x {dist.sharding = [#dist.sharding<#dist.mesh<ranks [2]>, []>]} : tensor<f32>
    return
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 4>} {
  func.func @main(%x: tensor<2xf32>) {
    // expected-error @+1 {{must be on the program's mesh}}
    %0 = dist.to_local %x as <#dist.mesh<x = 2>, [{x}]> : tensor<2xf32> -> tensor<1xf32>
    return
  }
}
