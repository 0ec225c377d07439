// RUN: dist-opt %s --split-input-file %{before-dist-lower-reshard} \
// RUN:   | dist-opt --split-input-file --dist-lower-reshard --dist-verify=state=sharded | FileCheck %s

// A finer sharding needs no communication.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.local_slice %arg0 to <#mesh, [{x}, {}]>
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}, {}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>}) {
  return %a : !t
}

// -----

// Equal shards are joined by an all-gather.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.all_gather %arg0 to <#mesh, [{}, {}]> over {x}
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}, {x}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}, {}]>}) {
  return %a : !t
}

// -----

// Partial values are reduced with their own reduction, over both axes at once.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.all_reduce %arg0 to <#mesh, [{}]> max over {x, y}
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2, y = 2>
!t = tensor<8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}], max{x, y}>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}]>}) {
  return %a : !t
}

// -----

// A reduction whose result is sharded is scattered, and the other axis reduces the smaller shard.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.reduce_scatter %arg0 to <#mesh, [{x}], sum{y}> sum over {x}
// CHECK-NEXT:  dist.all_reduce %{{.+}} to <#mesh, [{x}]> sum over {y}
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2, y = 2>
!t = tensor<8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}], sum{x, y}>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{x}]>}) {
  return %a : !t
}

// -----

// A mesh axis moves between dims by an all-to-all.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.all_to_all %arg0 to <#mesh, [{}, {x}]> over {x}
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}, {x}]>}) {
  return %a : !t
}

// -----

// Replicas become partial values with no communication.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.make_partial %arg0 to <#mesh, [{}], sum{x}>
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2>
!t = tensor<8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}], sum{x}>}) {
  return %a : !t
}

// -----

// A transform that shrinks a shard comes before one that moves it.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.local_slice %arg0 to <#mesh, [{x}, {y}]>
// CHECK-NEXT:  dist.all_gather %{{.+}} to <#mesh, [{}, {y}]> over {x}
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2, y = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}, {y}]>}) {
  return %a : !t
}

// -----

// Uneven shards are exchanged, not padded.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.exchange %arg0 to <#mesh, [{}]> from <#mesh, [{x}]> shape [5]
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 4>
!t = tensor<5xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}]>}) {
  return %a : !t
}

// -----

// An uneven reduce-scatter is an exchange that reduces.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.exchange %arg0 to <#mesh, [{x}]> from <#mesh, [{}], sum{x}> shape [5]
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 4>
!t = tensor<5xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}], sum{x}>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{x}]>}) {
  return %a : !t
}

// -----

// Two axes swap by one exchange, and no rank builds the global tensor.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.exchange %arg0 to <#mesh, [{y}, {x}]> from <#mesh, [{x}, {y}]>
// CHECK-NEXT:  return
#mesh = #dist.mesh<x = 2, y = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>})
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{y}, {x}]>}) {
  return %a : !t
}

// -----

// A value goes straight to the stage that uses it, past those between.
// CHECK-LABEL: func.func @main
// CHECK:       %[[SKIP:.+]] = nn.sin
// CHECK:       dist.transfer %[[SKIP]] {{.*}} from stage 0 to stages [2]
// CHECK-NEXT:  nn.cos
!t = tensor<8xf32>
module attributes {dist.mesh = #dist.mesh<pp = 3 stages>} {
  func.func @main(%w: !t {dist.role = "parameter"}) -> !t {
    %0 = nn.sin %w : !t
    dist.split_point
    dist.split_point
    %1 = nn.cos %0 : !t
    return %1 : !t
  }
}

// -----

// A micro-batch is a slice of the batch, and the time axis is resolved by accumulating.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  dist.local_slice %arg0 to <#mesh, [{mb}]>
// CHECK-NEXT:  %[[MICRO:.+]] = nn.sin
// CHECK-NEXT:  dist.accumulate %[[MICRO]] to <#mesh, [{}]>
// CHECK-NEXT:  return
#mesh = #dist.mesh<mb = 2 time>
!t = tensor<8xf32>
func.func @main(%x: !t) -> !t {
  %0 = dist.constraint %x to <#mesh, [{mb}]> : !t
  %1 = nn.sin %0 : !t
  return %1 : !t
}
