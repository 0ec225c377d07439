// RUN: rm -rf %t && split-file %s %t && cd %t

// The batch is stored sharded over the data axes, and each micro-batch takes its part.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=batch.json | FileCheck %s --check-prefix=BATCH
// BATCH:      #dist.mesh<dp = 2, sharding = 2, mb = 3 time>
// BATCH:      dist.schedule = #dist.schedule<"1f1b">, dist.seed = 7
// BATCH-SAME: nn.optimizer = {{.*}}adamw
// BATCH:      "gain", dist.role = "parameter", dist.sharding = #dist.sharding<#mesh, [{}]>
// BATCH-SAME: %[[X:[^:]+]]: tensor<24x4xf32> {dist.name = "x", dist.sharding = #dist.sharding<#mesh, [{dp, sharding}, {}]>
// BATCH-SAME: "positions", dist.sharding = #dist.sharding<#mesh, [{}, {}]>
// BATCH:      %[[MICRO:.+]] = dist.constraint %[[X]] to <#mesh, [{dp, sharding, mb}, {}]>
// BATCH-NOT:  dist.constraint
// BATCH:      nn.tanh %[[MICRO]]
// BATCH-NOT:  nn.module

// 24 rows over 2 replicas, at most 5 at a time, are 3 micro-batches.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=size.json | FileCheck %s --check-prefix=SIZE
// SIZE: #dist.mesh<dp = 2, mb = 3 time>

// The mesh follows `order`, not the order of its keys.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=order.json | FileCheck %s --check-prefix=ORDER
// ORDER: #dist.mesh<sharding = 3, dp = 2>

// Without a plan, the annotations give the mesh, and tensors get names.
// RUN: dist-opt annotated.mlir --dist-apply-plan | FileCheck %s --check-prefix=NO-PLAN
// NO-PLAN:      #mesh = #dist.mesh<x = 2>
// NO-PLAN:      module attributes {dist.mesh = #mesh}
// NO-PLAN:      dist.name = "arg0"
// NO-PLAN-SAME: dist.name = "result0"

// A plan cannot override the mesh of annotations.
// RUN: not dist-opt annotated.mlir --dist-apply-plan=plan=size.json 2>&1 | FileCheck %s --check-prefix=MESH
// MESH: size.json{{.*}} error: the program is annotated for another mesh

// A batch can be split only if there is one, and no further than its rows.
// RUN: not dist-opt scalar.mlir --dist-apply-plan=plan=size.json 2>&1 | FileCheck %s --check-prefix=SCALAR
// SCALAR: size.json{{.*}} error: the plan splits the batch, but the model has no input with a dim to split
// RUN: not dist-opt model.mlir --dist-apply-plan=plan=many.json 2>&1 | FileCheck %s --check-prefix=MANY
// MANY: many.json{{.*}} error: micro_batches is 25, but the batch has only 24 rows

// Tensor files go by names, so no two are the same, aliases included.
// RUN: not dist-opt twins.mlir --dist-apply-plan 2>&1 | FileCheck %s --check-prefix=TWINS
// TWINS: twins.mlir:1:1: error: two tensors are named "b"

//--- model.mlir
func.func @main(%gain: tensor<4xf32> {dist.name = "gain", dist.role = "parameter"},
                %x: tensor<24x4xf32> {dist.name = "x"},
                %positions: tensor<1x4xi64> {dist.name = "positions"}) -> tensor<24x4xf32> {
  %0 = nn.tanh %x {nn.module = "act"} : tensor<24x4xf32>
  return %0 : tensor<24x4xf32>
}
//--- annotated.mlir
func.func @main(%x: tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2>, [0]>}) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
//--- scalar.mlir
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}
//--- twins.mlir
func.func @main(%a: tensor<f32> {dist.name = "a", dist.aliases = ["b"]}, %b: tensor<f32> {dist.name = "b"}) {
  return
}
//--- batch.json
{"mesh": {"dp": 2, "sharding": 2}, "micro_batches": 3, "seed": 7, "optimizer": {"type": "AdamW"}}
//--- size.json
{"mesh": {"dp": 2}, "micro_batch_size": 5}
//--- order.json
{"mesh": {"dp": 2, "sharding": 3}, "order": ["sharding", "dp"]}
//--- many.json
{"mesh": {}, "micro_batches": 25}
