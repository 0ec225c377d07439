// RUN: rm -rf %t && split-file %s %t && cd %t

// Each level adds its axis to one more sharding, minor to a style's. A dim that it divides comes first.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=1.json | FileCheck %s --check-prefix=ONE --implicit-check-not=gradient_sharding
// ONE:      "up.weight", {{[^%]*}} dist.sharding = #dist.sharding<#mesh, [{mp}, {}]>, dist.state_sharding = #dist.sharding<#mesh, [{mp, dp}, {}]>
// ONE-SAME: "down.weight", {{[^%]*}} dist.state_sharding = #dist.sharding<#mesh, [{}, {dp}]>

// Level 2 scatters a gradient right after its matmul.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=2.json --nn-autodiff --nn-optimizer | FileCheck %s --check-prefix=TWO
// TWO:      %[[DW:.+]] = nn.matmul "mk,mn->nk" {{.*}}place<W>
// TWO-NEXT: dist.constraint %[[DW]] to <#mesh, [{}, {dp}]> isolated {dist.place = #dist.place<W>}

// Level 3 stores the weight sharded, and without overlap each pass gathers it just before its use.
// RUN: dist-opt model.mlir --dist-pipeline=plan=3.json | FileCheck %s --check-prefix=THREE
// THREE-LABEL: @forward0(
// THREE:       dist.all_gather
// THREE:       nn.matmul
// THREE:       dist.all_gather
// THREE:       nn.matmul
// THREE-LABEL: @backward0(
// THREE:       dist.all_gather
// THREE:       nn.matmul "mn,nk->mk"
// THREE-NOT:   dist.all_gather
// THREE-LABEL: @main(

// With `sharding`, that axis shards the state. An excluded layer is not sharded.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=replicas.json | FileCheck %s --check-prefix=REPLICAS
// REPLICAS:      "up.weight", {{[^%]*}} dist.state_sharding = #dist.sharding<#mesh, [{sharding}, {}]>
// REPLICAS-SAME: "down.weight", dist.role = "parameter", dist.sharding = #dist.sharding<#mesh, [{}, {}]>}

//--- model.mlir
func.func @main(%up: tensor<8x4xf32> {dist.name = "up.weight", dist.role = "parameter"},
                %down: tensor<3x8xf32> {dist.name = "down.weight", dist.role = "parameter"},
                %x: tensor<16x4xf32>) -> tensor<f32> {
  %0 = nn.matmul "mk,nk->mn" %x, %up {nn.module = "up"} : (tensor<16x4xf32>, tensor<8x4xf32>) -> tensor<16x8xf32>
  %1 = nn.matmul "mk,nk->mn" %0, %down {nn.module = "down"} : (tensor<16x8xf32>, tensor<3x8xf32>) -> tensor<16x3xf32>
  %2 = nn.reduce sum %1 over [0, 1] : tensor<16x3xf32> -> tensor<f32>
  return %2 : tensor<f32>
}
//--- 1.json
{"mesh": {"dp": 2, "mp": 2}, "dp_config": {"sharding_level": 1}, "mp_config": {"parallelize_plan": {"up": "colwise"}}}
//--- 2.json
{"mesh": {"dp": 2}, "dp_config": {"sharding_level": 2}, "optimizer": {"type": "sgd"}}
//--- 3.json
{"mesh": {"dp": 2}, "dp_config": {"sharding_level": 3}, "overlap": false, "optimizer": {"type": "sgd"}}
//--- replicas.json
{"mesh": {"dp": 2, "sharding": 2}, "dp_config": {"sharding_level": 3, "exclude_layer": "down"}}
