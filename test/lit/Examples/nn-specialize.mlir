// RUN: %{compact-opt} %s --nn-specialize=shapes=w:8x4 | FileCheck %s --match-full-lines
// One argument has a given shape, and the other's dynamic dim becomes a symbol.
func.func @main(%w: tensor<?x4xf32> {dist.name = "w"}, %x: tensor<?x4xf32> {dist.name = "x"}) -> tensor<?x4xf32> {
  %0 = nn.concat %w, %x along 0 : (tensor<?x4xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: #sizes = #dist.sizes<"x.0">
// CHECK{LITERAL}: #sizes1 = #dist.sizes<"x.0 + 8">
// CHECK{LITERAL}: module attributes {dist.example = {x.0 = 1024 : i64}, dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8x4xf32> {dist.name = "w"}, %arg1: tensor<?x4xf32, #sizes> {dist.name = "x"}) -> tensor<?x4xf32, #sizes1> {
// CHECK-NEXT{LITERAL}:     %0 = nn.concat %arg0, %arg1 along 0 : (tensor<8x4xf32>, tensor<?x4xf32, #sizes>) -> tensor<?x4xf32, #sizes1>
// CHECK-NEXT{LITERAL}:     return %0 : tensor<?x4xf32, #sizes1>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
