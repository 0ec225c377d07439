// RUN: %{compact-opt} %s --dist-show-rules | FileCheck %s --match-full-lines
// A matmul sums over its factor c.
func.func @main(%w: tensor<6x4xf32> {dist.name = "up.weight", dist.role = "parameter"},
                %x: tensor<8x4xf32> {dist.name = "x"}) -> tensor<8x6xf32> {
  %0 = nn.matmul "mk,nk->mn" %x, %w {nn.module = "up"} : (tensor<8x4xf32>, tensor<6x4xf32>) -> tensor<8x6xf32>
  return %0 : tensor<8x6xf32>
}

// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #rule = #dist.rule<([a, c], [b, c]) -> ([a, b]) {a = 8, b = 6, c = 4 reduced} linear separately heavy>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<6x4xf32> {dist.name = "up.weight", dist.role = "parameter"}, %arg1: tensor<8x4xf32> {dist.name = "x"}) -> tensor<8x6xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.matmul "mk,nk->mn" %arg1, %arg0 {dist.rule = #rule, nn.module = "up"} : (tensor<8x4xf32>, tensor<6x4xf32>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     return %0 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
