// RUN: dist-opt %s --split-input-file --verify-diagnostics

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{cannot change the element type}}
  %0 = dist.local_slice %a to <#mesh, [{x}]> : tensor<8xf32> -> tensor<8xf16>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{the sharding has 0 dims, and the tensor 1}}
  %0 = dist.constraint %a to <#mesh, []> : tensor<8xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{the mesh has no axis "y"}}
  %0 = dist.all_gather %a to <#mesh, [{}]> over {y} : tensor<8xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{axis "x" is used twice}}
  %0 = dist.all_gather %a to <#mesh, [{}]> over {x, x} : tensor<8xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{has axes and a sharding of different meshes}}
  %0 = "dist.all_gather"(%a) <{axes = #dist.axes<#dist.mesh<y = 2>, {y}>, sharding = #dist.sharding<#mesh, [{}]>}>
      : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

#mesh = #dist.mesh<mb = 2 time>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{cannot communicate over time}}
  %0 = dist.all_reduce %a to <#mesh, [{}]> sum over {mb} : tensor<8xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{cannot change the shape of the global tensor}}
  %0 = dist.all_gather %a to <#mesh, [{}]> over {x} : tensor<8xf32> -> tensor<32xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
module attributes {dist.mesh = #mesh, dist.ranks = array<i64: 0, 4>} {
  func.func @f(%a: tensor<8xf32>) {
    // expected-error @below {{needs shapes that agree on a piece for each of its 4 ranks}}
    %0 = dist.all_reduce %a to <#mesh, [{}]> sum over {x} : tensor<8xf32> -> tensor<2xf32>
    return
  }
}

// -----

#mesh = #dist.mesh<x = 4>
module attributes {dist.mesh = #mesh, dist.ranks = array<i64: 0, 4>} {
  func.func @f(%a: tensor<8xf32>) {
    // expected-error @below {{needs shapes that agree on a piece for each of its 4 ranks}}
    %0 = dist.all_gather %a to <#mesh, [{}]> over {x} : tensor<8xf32> -> tensor<2x8xf32>
    return
  }
}

// -----

#mesh = #dist.mesh<x = 4>
module attributes {dist.mesh = #mesh, dist.ranks = array<i64: 0, 4>} {
  func.func @f(%a: tensor<8xf32>) {
    // expected-error @below {{needs shapes that agree on a piece for each of its 4 ranks}}
    %0 = dist.reduce_scatter %a to <#mesh, [{x}]> sum over {x} : tensor<8xf32> -> tensor<2xf32>
    return
  }
}

// -----

#mesh = #dist.mesh<x = 4>
module attributes {dist.mesh = #mesh, dist.ranks = array<i64: 0, 4>} {
  func.func @f(%a: tensor<8xf32>) {
    // expected-error @below {{needs shapes that agree on a piece for each of its 4 ranks}}
    %0 = dist.all_to_all %a to <#mesh, [{x}]> over {x} : tensor<8xf32>
    return
  }
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{has a map, or shardings of different meshes, before partitioning}}
  %0 = dist.exchange %a to <#mesh, [{x}]> from <#dist.mesh<y = 2>, [{y}]> shape [8] : tensor<8xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{the sharding has 1 dims, and the tensor 2}}
  %0 = dist.exchange %a to <#mesh, [{x}]> from <#mesh, [{}]> shape [2, 4] : tensor<8xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f() {
  // expected-error @below {{a non-negative i64, or a formula}}
  %0 = dist.block_offset -1 over <#mesh, {x}> : tensor<i64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs a dist.place with stages}}
  dist.task @f() : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @below {{@g is not a function with a body}}
  dist.task @g() {dist.place = #dist.place<F, chunk 0, stages [0]>} : () -> ()
  return
}

// -----

func.func @f(%a: tensor<8xf32>) {
  // expected-error @below {{does not match the type of @f}}
  dist.task @f() {dist.place = #dist.place<F, chunk 0, stages [0]>} : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs an ascending first micro-batch for each variant}}
  dist.task @f() then [@f, @f] from [2, 1] {dist.place = #dist.place<F, chunk 0, stages [0]>} : () -> ()
  return
}

// -----

module attributes {dist.mesh = #dist.mesh<pp = 2 stages, mb = 2 time>} {
  // expected-error @below {{is for a stage that the mesh lacks}}
  dist.schedule stage 2 []
}

// -----

module attributes {dist.mesh = #dist.mesh<pp = 2 stages, mb = 2 time>} {
  // expected-error @below {{needs one of the mesh's micro-batches for each task}}
  dist.schedule stage 0 [@f 2]
}

// -----

#mesh = #dist.mesh<x = 2>
module attributes {dist.mesh = #mesh, dist.ranks = array<i64: 0, 2>} {
  func.func @f(%a: tensor<33554432xf32>) {
    // expected-error @below {{steps through a dim past the limit of 2^24}}
    %0 = dist.exchange %a to <#mesh, [{x}]> from <#mesh, [{x}]> shape [33554432] map <67108864 by 2>
        : tensor<33554432xf32> -> tensor<16777216xf32>
    return
  }
}
