// RUN: dist-opt %s --split-input-file %{before-dist-prune} | FileCheck %s

// A slice across a sharded dim is one exchange, and a reversal is local.
// CHECK-LABEL: func.func private @forward0
// CHECK: %[[FETCHED:.*]] = dist.exchange %arg0 to <#mesh, [{x}]> from <#mesh, [{x}]> shape [8] map <16 from 15 by -2>
// CHECK-SAME: tensor<4xf32> -> tensor<2xf32>
// CHECK-NEXT: nn.slice %[[FETCHED]] from [1] by [-1]
#mesh = #dist.mesh<x = 4>
#sharded = #dist.sharding<#mesh, [{x}]>
func.func @main(%x: tensor<16xf32> {dist.sharding = #sharded}) -> (tensor<8xf32> {dist.sharding = #sharded}) {
  %0 = nn.slice %x from [15] by [-2] : tensor<16xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// One part of a packed dim is already where it belongs.
// CHECK-LABEL: func.func private @forward0
// CHECK-NEXT: nn.slice %arg0 from [2] by [1] {{.*}} tensor<6xf32> -> tensor<2xf32>
// CHECK-NEXT: return
#mesh = #dist.mesh<x = 4>
func.func @main(%x: tensor<24xf32> {dist.sharding = #dist.sharding<#mesh, [3 * 8{x}]>}) -> tensor<8xf32> {
  %0 = nn.slice %x from [8] by [1] : tensor<24xf32> -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// Windows fetch a halo, and then need no padding.
// CHECK-LABEL: func.func private @forward0
// CHECK: %[[COVERED:.*]] = dist.exchange {{.*}} map <16 from -1 window 1> into {{.*}} tensor<4xf32> -> tensor<6xf32>
// CHECK-NEXT: nn.windows %[[COVERED]] along [0] from [0]
#mesh = #dist.mesh<x = 4>
func.func @main(%x: tensor<16xf32> {dist.sharding = #dist.sharding<#mesh, [{x}]>}) -> tensor<16x3xf32> {
  %0 = nn.windows %x along [0] from [-1] by [1] spaced [1] with (0.0 : f32) : tensor<16xf32> -> tensor<16x3xf32>
  return %0 : tensor<16x3xf32>
}

// -----

// An op that needs the sharded dim unsharded moves the mesh axis to another dim.
// CHECK-LABEL: func.func private @forward0
// CHECK: dist.all_to_all
// CHECK: nn.cumsum {{.*}} tensor<2x8xf32>
#mesh = #dist.mesh<x = 4>
#columns = #dist.sharding<#mesh, [{}, {x}]>
func.func @main(%x: tensor<8x8xf32> {dist.sharding = #columns}) -> (tensor<8x8xf32> {dist.sharding = #columns}) {
  %0 = nn.cumsum %x along 1 : tensor<8x8xf32>
  return %0 : tensor<8x8xf32>
}

// -----

// Past the limit on the indices that an exchange lists, the dim is gathered.
// CHECK-LABEL: func.func private @forward0
// CHECK: dist.all_gather
// CHECK-NOT: dist.exchange
// CHECK: nn.slice {{.*}} from [0] by [2]
#mesh = #dist.mesh<x = 4>
#sharded = #dist.sharding<#mesh, [{x}]>
func.func @main(%x: tensor<4294967296xf32> {dist.sharding = #sharded}) -> (tensor<2147483648xf32> {dist.sharding = #sharded}) {
  %0 = nn.slice %x from [0] by [2] : tensor<4294967296xf32> -> tensor<2147483648xf32>
  return %0 : tensor<2147483648xf32>
}
