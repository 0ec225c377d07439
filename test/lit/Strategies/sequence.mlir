// RUN: rm -rf %t && split-file %s %t && cd %t

// The sequence is followed through a transpose and a reshape. It is sharded, gathered for the
// colwise layer, and sharded again after the rowwise one.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=switch.json | FileCheck %s --check-prefix=SWITCH
// SWITCH:      %[[SHARDED:.+]] = dist.constraint %{{.+}} to <#mesh, [{?}, {sep, mp}, {?}]>
// SWITCH-NEXT: dist.constraint %[[SHARDED]] to <#mesh, [{?}, {sep}, {?}]> {dist.recompute}
// SWITCH:      nn.matmul
// SWITCH:      %[[Y:.+]] = nn.matmul
// SWITCH-NEXT: dist.constraint %[[Y]] to <#mesh, [{sep, mp}, {?}]>

// A style acts where a value crosses the module's edge.
// RUN: dist-opt model.mlir --dist-apply-plan=plan=enable.json | FileCheck %s --check-prefix=ENABLE
// ENABLE:      dist.constraint %arg2 to <#mesh, [{?}, {mp}, {?}]>
// ENABLE-NEXT: nn.tanh
// ENABLE-NEXT: dist.constraint {{.*}} to <#mesh, [{?}, {mp}, {?}]>
// ENABLE-NEXT: dist.constraint {{.*}} to <#mesh, [{?}, {}, {?}]> {dist.recompute}

//--- model.mlir
func.func @main(%up: tensor<8x4xf32> {dist.name = "up.weight", dist.role = "parameter"},
                %down: tensor<4x8xf32> {dist.name = "down.weight", dist.role = "parameter"},
                %x: tensor<2x8x4xf32>) -> tensor<16x4xf32> {
  %0 = nn.tanh %x {nn.module = "norm"} : tensor<2x8x4xf32>
  %1 = nn.transpose %0 by [1, 0, 2] : tensor<2x8x4xf32> -> tensor<8x2x4xf32>
  %2 = nn.reshape %1 : tensor<8x2x4xf32> -> tensor<16x4xf32>
  %3 = nn.matmul "mk,nk->mn" %2, %up {nn.module = "up"} : (tensor<16x4xf32>, tensor<8x4xf32>) -> tensor<16x8xf32>
  %4 = nn.matmul "mk,nk->mn" %3, %down {nn.module = "down"} : (tensor<16x8xf32>, tensor<4x8xf32>) -> tensor<16x4xf32>
  return %4 : tensor<16x4xf32>
}
//--- switch.json
{"mesh": {"sep": 2, "mp": 2},
 "mp_config": {"sequence_parallel": true, "parallelize_plan": {"up": "colwise", "down": "rowwise"}}}
//--- enable.json
{"mesh": {"mp": 2}, "mp_config": {"parallelize_plan": {"norm": "sequence_parallel_enable"}}}
