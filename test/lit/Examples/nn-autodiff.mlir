// RUN: %{compact-opt} %s --nn-autodiff | FileCheck %s --match-full-lines
// The gradient of the weight is x times that of the loss.
func.func @main(%w: tensor<4xf32> {dist.name = "w", dist.role = "parameter"}, %x: tensor<4xf32>) -> tensor<f32> {
  %0 = nn.mul %w, %x : tensor<4xf32>
  %loss = nn.reduce sum %0 over [0] : tensor<4xf32> -> tensor<f32>
  return %loss : tensor<f32>
}

// CHECK{LITERAL}: #I = #dist.place<I>
// CHECK{LITERAL}: #W = #dist.place<W>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32> {dist.name = "w", dist.role = "parameter"}, %arg1: tensor<4xf32>) -> (tensor<f32>, tensor<4xf32> {dist.gradient_of = "w", dist.name = "gradient.w"}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.mul %arg0, %arg1 : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.reduce sum %0 over [0] : tensor<4xf32> -> tensor<f32>
// CHECK-NEXT{LITERAL}:     %2 = nn.constant {dist.place = #I} dense<1.000000e+00> : tensor<f32>
// CHECK-NEXT{LITERAL}:     %3 = nn.broadcast %2 to [] {dist.place = #I} : tensor<f32> -> tensor<4xf32>
// CHECK-NEXT{LITERAL}:     %4 = nn.mul %3, %arg1 {dist.place = #W} : tensor<4xf32>
// CHECK-NEXT{LITERAL}:     return %1, %4 : tensor<f32>, tensor<4xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
