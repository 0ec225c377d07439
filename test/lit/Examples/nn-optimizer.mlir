// RUN: %{compact-opt} %s --nn-optimizer | FileCheck %s --match-full-lines
// SGD takes the place of the gradient, and its settings become arguments.
module attributes {nn.optimizer = #nn.optimizer<{type = "sgd", lr = 0.1}>} {
  func.func @main(%w: tensor<f32> {dist.name = "w", dist.role = "parameter"}, %g: tensor<f32>)
      -> (tensor<f32> {dist.gradient_of = "w"}) {
    return %g : tensor<f32>
  }
}

// CHECK{LITERAL}: #after = #dist.place<after>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<f32> {dist.name = "w", dist.role = "parameter"}, %arg1: tensor<f32>, %arg2: tensor<i64> {dist.name = "optimizer.step", dist.role = "state"}, %arg3: tensor<f64> {dist.init = {mean = 1.000000e-01 : f64}, dist.name = "optimizer.groups.0.lr", dist.role = "setting"}, %arg4: tensor<f64> {dist.init = {mean = 0.000000e+00 : f64}, dist.name = "optimizer.groups.0.weight_decay", dist.role = "setting"}) -> (tensor<i64> {dist.updates = 2 : i64}, tensor<f32> {dist.updates = 0 : i64}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.constant {dist.place = #after} dense<1> : tensor<i64>
// CHECK-NEXT{LITERAL}:     %1 = nn.add %arg2, %0 {dist.place = #after} : tensor<i64>
// CHECK-NEXT{LITERAL}:     %2 = nn.constant {dist.place = #after} dense<0.000000e+00> : tensor<f64>
// CHECK-NEXT{LITERAL}:     %3 = nn.compare ne %arg4, %2 {dist.place = #after} : tensor<f64>
// CHECK-NEXT{LITERAL}:     %4 = nn.convert %arg4 {dist.place = #after} : tensor<f64> -> tensor<f32>
// CHECK-NEXT{LITERAL}:     %5 = nn.mul %4, %arg0 {dist.place = #after} : tensor<f32>
// CHECK-NEXT{LITERAL}:     %6 = nn.constant {dist.place = #after} dense<0.000000e+00> : tensor<f32>
// CHECK-NEXT{LITERAL}:     %7 = nn.select %3, %5, %6 {dist.place = #after} : tensor<f32>
// CHECK-NEXT{LITERAL}:     %8 = nn.add %arg1, %7 {dist.place = #after} : tensor<f32>
// CHECK-NEXT{LITERAL}:     %9 = nn.convert %arg3 {dist.place = #after} : tensor<f64> -> tensor<f32>
// CHECK-NEXT{LITERAL}:     %10 = nn.mul %9, %8 {dist.place = #after} : tensor<f32>
// CHECK-NEXT{LITERAL}:     %11 = nn.sub %arg0, %10 {dist.place = #after} : tensor<f32>
// CHECK-NEXT{LITERAL}:     return %1, %11 : tensor<i64>, tensor<f32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
