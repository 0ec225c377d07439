// RUN: dist-opt %s --nn-guard-updates | FileCheck %s

// CHECK-LABEL: func.func @main
// CHECK-SAME: %[[SEEN:[^:]*]]: tensor<4xf32>
// CHECK-SAME: %[[WAIVED:[^: ]*]]: tensor<i1> {dist.name = "checks.waived", dist.role = "setting"}
// CHECK: %[[APPLIES:.*]] = nn.or %{{.*}}, %[[WAIVED]]
// CHECK: %[[NEXT:.*]] = nn.exp %[[SEEN]]
// CHECK: %[[EACH:.*]] = nn.broadcast %[[APPLIES]]
// CHECK: %[[KEPT:.*]] = nn.select %[[EACH]], %[[NEXT]], %[[SEEN]] {dist.place = #dist.place<after>}
// CHECK: return %{{.*}}, %[[KEPT]]
func.func @main(%seen: tensor<4xf32> {dist.role = "frozen"}, %x: tensor<i64>)
    -> (tensor<i64> {dist.check = "x is {}"}, tensor<4xf32> {dist.updates = 0}) {
  %check = nn.neg %x : tensor<i64>
  %next = nn.exp %seen : tensor<4xf32>
  return %check, %next : tensor<i64>, tensor<4xf32>
}
