// RUN: %{compact-opt} %s --nn-block-attention | FileCheck %s --match-full-lines
// The 512 queries are taken in two blocks of 256.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#mesh = #dist.mesh<>
#R-R = #dist.sharding<#mesh, [{}, {}]>
module attributes {dist.mesh = #mesh} {
  module attributes {dist.ranks = array<i64>} {
    func.func private @forward0(%arg0: tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg1: tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg2: tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
      %0 = nn.matmul "qd,kd->qk" %arg0, %arg1 : (tensor<512x8xf32>, tensor<512x8xf32>) -> tensor<512x512xf32>
      %1 = nn.exp %0 : tensor<512x512xf32>
      %2 = nn.matmul "qk,kd->qd" %1, %arg2 : (tensor<512x512xf32>, tensor<512x8xf32>) -> tensor<512x8xf32>
      return %2 : tensor<512x8xf32>
    }
    func.func @main(%arg0: tensor<512x8xf32> {dist.name = "arg0", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg1: tensor<512x8xf32> {dist.name = "arg1", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.shared, dist.stages = array<i64: 0>}, %arg2: tensor<512x8xf32> {dist.name = "arg2", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<512x8xf32> {dist.name = "result0", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
      %0 = dist.task @forward0(%arg0, %arg1, %arg2) {dist.place = #chunk0_F} : (tensor<512x8xf32>, tensor<512x8xf32>, tensor<512x8xf32>) -> tensor<512x8xf32>
      return %0 : tensor<512x8xf32>
    }
    dist.schedule stage 0 [@forward0 0] {actions = array<i64: 0, 0, 0>}
  }
}

// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #R-R = #dist.sharding<#mesh, [{}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   module attributes {dist.ranks = array<i64>} {
// CHECK-NEXT{LITERAL}:     func.func private @forward0(%arg0: tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg1: tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg2: tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) -> (tensor<512x8xf32> {dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = nn.slice %arg0 from [0, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %1 = nn.matmul "qd,kd->qk" %0, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %2 = nn.exp %1 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %3 = nn.matmul "qk,kd->qd" %2, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %4 = nn.slice %arg0 from [64, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %5 = nn.matmul "qd,kd->qk" %4, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %6 = nn.exp %5 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %7 = nn.matmul "qk,kd->qd" %6, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %8 = nn.slice %arg0 from [128, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %9 = nn.matmul "qd,kd->qk" %8, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %10 = nn.exp %9 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %11 = nn.matmul "qk,kd->qd" %10, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %12 = nn.slice %arg0 from [192, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %13 = nn.matmul "qd,kd->qk" %12, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %14 = nn.exp %13 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %15 = nn.matmul "qk,kd->qd" %14, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %16 = nn.slice %arg0 from [256, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %17 = nn.matmul "qd,kd->qk" %16, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %18 = nn.exp %17 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %19 = nn.matmul "qk,kd->qd" %18, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %20 = nn.slice %arg0 from [320, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %21 = nn.matmul "qd,kd->qk" %20, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %22 = nn.exp %21 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %23 = nn.matmul "qk,kd->qd" %22, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %24 = nn.slice %arg0 from [384, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %25 = nn.matmul "qd,kd->qk" %24, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %26 = nn.exp %25 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %27 = nn.matmul "qk,kd->qd" %26, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %28 = nn.slice %arg0 from [448, 0] by [1, 1] : tensor<512x8xf32> -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %29 = nn.matmul "qd,kd->qk" %28, %arg1 : (tensor<64x8xf32>, tensor<512x8xf32>) -> tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %30 = nn.exp %29 : tensor<64x512xf32>
// CHECK-NEXT{LITERAL}:       %31 = nn.matmul "qk,kd->qd" %30, %arg2 : (tensor<64x512xf32>, tensor<512x8xf32>) -> tensor<64x8xf32>
// CHECK-NEXT{LITERAL}:       %32 = nn.concat %3, %7, %11, %15, %19, %23, %27, %31 along 0 : (tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>, tensor<64x8xf32>) -> tensor<512x8xf32>
// CHECK-NEXT{LITERAL}:       return %32 : tensor<512x8xf32>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     func.func @main(%arg0: tensor<512x8xf32> {dist.name = "arg0", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}, %arg1: tensor<512x8xf32> {dist.name = "arg1", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.shared, dist.stages = array<i64: 0>}, %arg2: tensor<512x8xf32> {dist.name = "arg2", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.shared, dist.stages = array<i64: 0>}) -> (tensor<512x8xf32> {dist.name = "result0", dist.shape = array<i64: 512, 8>, dist.sharding = #R-R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:       %0 = dist.task @forward0(%arg0, %arg1, %arg2) {dist.place = #chunk0_F} : (tensor<512x8xf32>, tensor<512x8xf32>, tensor<512x8xf32>) -> tensor<512x8xf32>
// CHECK-NEXT{LITERAL}:       return %0 : tensor<512x8xf32>
// CHECK-NEXT{LITERAL}:     }
// CHECK-NEXT{LITERAL}:     dist.schedule stage 0 [@forward0 0] {actions = array<i64: 0, 0, 0>}
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
