// RUN: dist-opt %s --split-input-file --verify-diagnostics %{before-dist-select-impl} | FileCheck %s

// A result that is still local is the stack of the ranks' values.
// CHECK: @main({{.*}}) -> (tensor<2x3xf32>
// CHECK: nn.neg {{.*}}dist.local = #dist.axes<#mesh, {x}>
#mesh = #dist.mesh<x = 2>
func.func @main(%x: tensor<6xf32>) -> tensor<3xf32> {
  %0 = dist.to_local %x as <#mesh, [{x}]> : tensor<6xf32> -> tensor<3xf32>
  %1 = nn.neg %0 : tensor<3xf32>
  return %1 : tensor<3xf32>
}

// -----

func.func @main(%x: tensor<5xf32>) {
  // expected-error @+1 {{needs shards of one shape, but a dim of 5 does not divide by 2}}
  %0 = dist.to_local %x as <#dist.mesh<x = 2>, [{x}]> : tensor<5xf32> -> tensor<3xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{has shards of shape [3], not [2]}}
  %0 = dist.from_local %x as <#dist.mesh<x = 2>, [{x}]> : tensor<2xf32> -> tensor<6xf32>
  return
}

// -----

func.func @main(%x: tensor<2xf32>) {
  // expected-error @+1 {{needs a closed sharding, without the time axis}}
  %0 = dist.to_local %x as <#dist.mesh<mb = 2 time>, [{mb}]> : tensor<2xf32> -> tensor<1xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 2>
func.func @main(%x: tensor<4xf32> {dist.role = "parameter"}) {
  %0 = dist.to_local %x as <#mesh, [{x}]> : tensor<4xf32> -> tensor<2xf32>
  // expected-error @+1 {{takes a value that is local along one of its axes already}}
  %1 = dist.to_local %0 as <#mesh, [{x}]> : tensor<2xf32> -> tensor<1xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 2>
func.func @main(%x: tensor<4xf32> {dist.role = "parameter"}) {
  %0 = dist.to_local %x as <#mesh, [{x}]> : tensor<4xf32> -> tensor<2xf32>
  // expected-error @+1 {{is in a local region, and cannot be sharded by that region's axes}}
  %1 = dist.constraint %0 to <#mesh, [{x}]> : tensor<2xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 2>
func.func @main(%x: tensor<4xf32>, %w: tensor<2xf32>) -> (tensor<2xf32> {dist.updates = 1}) {
  // expected-error @+1 {{this differs from rank to rank, so it cannot update an argument}}
  %0 = dist.to_local %x as <#mesh, [{x}]> : tensor<4xf32> -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
