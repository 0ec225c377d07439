// RUN: dist-opt %s --split-input-file %{before-dist-insert-reshard} \
// RUN:   | dist-opt --split-input-file --dist-insert-reshard \
// RUN:   | FileCheck %s --implicit-check-not=dist.reshard --implicit-check-not=dist.constraint

// A column matmul feeds a row matmul as it is, and only the result is reduced.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul
// CHECK-NEXT:  %[[PARTIAL:.+]] = nn.matmul
// CHECK-NEXT:  %[[REPLICATED:.+]] = dist.reshard %[[PARTIAL]] to <#mesh, [{}, {}]>
// CHECK-NEXT:  return %[[REPLICATED]]
#mesh = #dist.mesh<x = 2>
!t = tensor<8x8xf32>
func.func @main(%a: !t, %up: !t {dist.sharding = #dist.sharding<#mesh, [{}, {x}]>},
                %down: !t {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>}) -> !t {
  %0 = nn.matmul "mk,kn->mn" %a, %up : (!t, !t) -> !t
  %1 = nn.matmul "mk,kn->mn" %0, %down : (!t, !t) -> !t
  return %1 : !t
}

// -----

// Users that need the same layout share one reshard.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  %[[REPLICATED:.+]] = dist.reshard %arg0 to <#mesh, [{}]>
// CHECK-NEXT:  nn.sin %[[REPLICATED]]
// CHECK-NEXT:  nn.cos %[[REPLICATED]]
#mesh = #dist.mesh<x = 2>
!t = tensor<4xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}], sum{x}>}) -> (!t, !t) {
  %0 = nn.sin %a : !t
  %1 = nn.cos %a : !t
  return %0, %1 : !t, !t
}

// -----

// A second layout is sliced from an existing reshard, and the value is not reduced again.
// CHECK-LABEL: func.func @main
// CHECK-NEXT:  %[[REPLICATED:.+]] = dist.reshard %arg0 to <#mesh, [{}]>
// CHECK-NEXT:  nn.sin %[[REPLICATED]]
// CHECK-NEXT:  dist.reshard %[[REPLICATED]] to <#mesh, [{x}]>
#mesh = #dist.mesh<x = 2>
!t = tensor<4xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{}], sum{x}>}) -> (!t, !t) {
  %0 = nn.sin %a {dist.sharding = [#dist.sharding<#mesh, [{}]>]} : !t
  %1 = nn.cos %a {dist.sharding = [#dist.sharding<#mesh, [{x}]>]} : !t
  return %0, %1 : !t, !t
}

// -----

// A partial value is reduced on its own stage, and then sent.
// CHECK-LABEL: func.func @main
// CHECK:       %[[REPLICATED:.+]] = dist.reshard %{{.+}} to <#mesh, []> {{.*}}stages [0]
// CHECK-NEXT:  %[[SENT:.+]] = dist.reshard %[[REPLICATED]] to <#mesh, []> {{.*}}stages [1]
// CHECK-NEXT:  nn.sin %[[SENT]]
#mesh = #dist.mesh<pp = 2 stages, x = 2>
func.func @main(%w: tensor<8xf32> {dist.role = "parameter", dist.sharding = #dist.sharding<#mesh, [{x}]>}) -> tensor<f32> {
  %0 = nn.reduce sum %w over [0] : tensor<8xf32> -> tensor<f32>
  dist.split_point
  %1 = nn.sin %0 : tensor<f32>
  return %1 : tensor<f32>
}

// -----

// Time is resolved first, so the sum over ranks happens once, after the micro-batches.
// CHECK-LABEL: func.func @main
// CHECK:       dist.reshard %arg0 to <#mesh, [{dp, mb}]>
// CHECK:       %[[PARTIAL:.+]] = nn.reduce
// CHECK-NEXT:  %[[TOTAL:.+]] = dist.reshard %[[PARTIAL]] to <#mesh, [], sum{dp}> {{.*}}<after,
// CHECK-NEXT:  dist.reshard %[[TOTAL]] to <#mesh, []> {{.*}}<after,
#mesh = #dist.mesh<dp = 2, mb = 2 time>
func.func @main(%x: tensor<8xf32> {dist.sharding = #dist.sharding<#mesh, [{dp}]>}) -> tensor<f32> {
  %0 = dist.constraint %x to <#mesh, [{dp, mb}]> : tensor<8xf32>
  %1 = nn.reduce sum %0 over [0] : tensor<8xf32> -> tensor<f32>
  return %1 : tensor<f32>
}
