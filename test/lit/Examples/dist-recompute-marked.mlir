// RUN: %{compact-opt} %s --dist-recompute-marked | FileCheck %s --match-full-lines
// The backward pass gets its own copy of the marked sum.
#chunk0_F = #dist.place<F, chunk 0, stages [0]>
#chunk0_W = #dist.place<W, chunk 0, stages [0]>
#mesh = #dist.mesh<>
#R = #dist.sharding<#mesh, [{}]>
#scalar = #dist.sharding<#mesh, []>
module attributes {dist.mesh = #mesh} {
  func.func @main(%arg0: tensor<4xf32> {dist.name = "w", dist.role = "parameter", dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<f32> {dist.name = "result0", dist.sharding = #scalar, dist.stages = array<i64: 0>}, tensor<4xf32> {dist.gradient_of = "w", dist.name = "gradient.w", dist.sharding = #R, dist.stages = array<i64: 0>}) {
    %0 = nn.cumsum %arg0 along 0 {dist.needs = [#R], dist.place = #chunk0_F, dist.recompute, dist.sharding = [#R]} : tensor<4xf32>
    %1 = nn.sin %0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32>
    %2 = nn.reduce sum %1 over [0] {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#scalar]} : tensor<4xf32> -> tensor<f32>
    %3 = nn.constant {dist.place = #chunk0_W, dist.sharding = [#scalar]} dense<1.000000e+00> : tensor<f32>
    %4 = nn.broadcast %3 to [] {dist.needs = [#scalar], dist.place = #chunk0_W, dist.sharding = [#R]} : tensor<f32> -> tensor<4xf32>
    %5 = nn.cos %0 {dist.needs = [#R], dist.place = #chunk0_W, dist.sharding = [#R]} : tensor<4xf32>
    %6 = nn.mul %4, %5 {dist.needs = [#R, #R], dist.place = #chunk0_W, dist.sharding = [#R]} : tensor<4xf32>
    %7 = nn.slice %6 from [3] by [-1] {dist.needs = [#R], dist.place = #chunk0_W, dist.sharding = [#R]} : tensor<4xf32> -> tensor<4xf32>
    %8 = nn.cumsum %7 along 0 {dist.needs = [#R], dist.place = #chunk0_W, dist.sharding = [#R]} : tensor<4xf32>
    %9 = nn.slice %8 from [3] by [-1] {dist.needs = [#R], dist.place = #chunk0_W, dist.sharding = [#R]} : tensor<4xf32> -> tensor<4xf32>
    return %2, %9 : tensor<f32>, tensor<4xf32>
  }
}

// CHECK{LITERAL}: #chunk0_B = #dist.place<B, chunk 0, stages [0]>
// CHECK{LITERAL}: #chunk0_F = #dist.place<F, chunk 0, stages [0]>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #R = #dist.sharding<#mesh, [{}]>
// CHECK{LITERAL}: #scalar = #dist.sharding<#mesh, []>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32> {dist.name = "w", dist.role = "parameter", dist.sharding = #R, dist.stages = array<i64: 0>}) -> (tensor<f32> {dist.name = "result0", dist.sharding = #scalar, dist.stages = array<i64: 0>}, tensor<4xf32> {dist.gradient_of = "w", dist.name = "gradient.w", dist.sharding = #R, dist.stages = array<i64: 0>}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.cumsum %arg0 along 0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.sin %0 {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %2 = nn.reduce sum %1 over [0] {dist.needs = [#R], dist.place = #chunk0_F, dist.sharding = [#scalar]} : tensor<4xf32> -> tensor<f32>
// CHECK-NEXT{LITERAL}:     %3 = nn.cumsum %arg0 along 0 {dist.needs = [#R], dist.place = #chunk0_B, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %4 = nn.cos %3 {dist.needs = [#R], dist.place = #chunk0_B, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %5 = nn.constant {dist.place = #chunk0_B, dist.sharding = [#scalar]} dense<1.000000e+00> : tensor<f32>
// CHECK-NEXT{LITERAL}:     %6 = nn.broadcast %5 to [] {dist.needs = [#scalar], dist.place = #chunk0_B, dist.sharding = [#R]} : tensor<f32> -> tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %7 = nn.mul %6, %4 {dist.needs = [#R, #R], dist.place = #chunk0_B, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %8 = nn.slice %7 from [3] by [-1] {dist.needs = [#R], dist.place = #chunk0_B, dist.sharding = [#R]} : tensor<4xf32> -> tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %9 = nn.cumsum %8 along 0 {dist.needs = [#R], dist.place = #chunk0_B, dist.sharding = [#R]} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %10 = nn.slice %9 from [3] by [-1] {dist.needs = [#R], dist.place = #chunk0_B, dist.sharding = [#R]} : tensor<4xf32> -> tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %2, %10 : tensor<f32>, tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
