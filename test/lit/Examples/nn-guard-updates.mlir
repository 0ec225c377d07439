// RUN: %{compact-opt} %s --nn-guard-updates | FileCheck %s --match-full-lines
// The buffer keeps its value unless the check is zero, or is waived.
func.func @main(%seen: tensor<f32> {dist.role = "frozen"}, %bad: tensor<i64>)
    -> (tensor<i64> {dist.check = "{} indices are out of range"}, tensor<f32> {dist.updates = 0}) {
  %next = nn.exp %seen : tensor<f32>
  return %bad, %next : tensor<i64>, tensor<f32>
}

// CHECK{LITERAL}: #after = #dist.place<after>
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<f32> {dist.role = "frozen"}, %arg1: tensor<i64>, %arg2: tensor<i1> {dist.name = "checks.waived", dist.role = "setting"}) -> (tensor<i64> {dist.check = "{} indices are out of range"}, tensor<f32> {dist.updates = 0 : i64}) {
// CHECK-NEXT{LITERAL}:     %0 = nn.constant {dist.place = #after} dense<true> : tensor<i1>
// CHECK-NEXT{LITERAL}:     %1 = nn.constant {dist.place = #after} dense<0> : tensor<i64>
// CHECK-NEXT{LITERAL}:     %2 = nn.compare eq %arg1, %1 {dist.place = #after} : tensor<i64>
// CHECK-NEXT{LITERAL}:     %3 = nn.and %0, %2 {dist.place = #after} : tensor<i1>
// CHECK-NEXT{LITERAL}:     %4 = nn.or %3, %arg2 {dist.place = #after} : tensor<i1>
// CHECK-NEXT{LITERAL}:     %5 = nn.exp %arg0 : tensor<f32>
// CHECK-NEXT{LITERAL}:     %6 = nn.select %4, %5, %arg0 {dist.place = #after} : tensor<f32>
// CHECK-NEXT{LITERAL}:     return %arg1, %6 : tensor<i64>, tensor<f32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
