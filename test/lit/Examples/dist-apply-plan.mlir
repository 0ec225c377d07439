// RUN: %{compact-opt} %s --dist-apply-plan=plan=%S/../Inputs/colwise.json | FileCheck %s --match-full-lines
// The plan is {"mesh": {"dp": 2, "mp": 2}, "mp_config": {"parallelize_plan": {"up": "colwise"}}}.
func.func @main(%w: tensor<6x4xf32> {dist.name = "up.weight", dist.role = "parameter"},
                %x: tensor<8x4xf32> {dist.name = "x"}) -> tensor<8x6xf32> {
  %0 = nn.matmul "mk,nk->mn" %x, %w {nn.module = "up"} : (tensor<8x4xf32>, tensor<6x4xf32>) -> tensor<8x6xf32>
  return %0 : tensor<8x6xf32>
}

// CHECK{LITERAL}: #mesh = #dist.mesh<dp = 2, mp = 2>
// CHECK{LITERAL}: #mp-R = #dist.sharding<#mesh, [{mp}, {}]>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh, dist.plan = #plan, dist.schedule = #dist.schedule<"1f1b">, dist.seed = 0 : i64} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<6x4xf32> {dist.name = "up.weight", dist.role = "parameter", dist.sharding = #mp-R}, %arg1: tensor<8x4xf32> {dist.name = "x", dist.sharding = #dist.sharding<#mesh, [{dp}, {}]>}) -> (tensor<8x6xf32> {dist.name = "result0"}) {
// CHECK-NEXT{LITERAL}:     %0 = dist.constraint %arg0 to #mp-R pinned : tensor<6x4xf32>
// CHECK-NEXT{LITERAL}:     %1 = nn.matmul "mk,nk->mn" %arg1, %0 : (tensor<8x4xf32>, tensor<6x4xf32>) -> tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:     return %1 : tensor<8x6xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
