// RUN: dist-opt %s --import-stablehlo --split-input-file --verify-diagnostics --mlir-print-local-scope | FileCheck %s

// Priorities and hints are dropped. Replicated axes close the dims.
// CHECK-LABEL: func.func @main({{.*}}, [{x, ?}, {y}]>})
// CHECK-NEXT:  dist.constraint {{.*}}, [{x}, {}]>
// CHECK-NEXT:  return
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x", ?}p1, {"y"}p0]>}) -> tensor<8x8xf32> {
  "sdy.sharding_group"(%a) <{group_id = 0 : i64}> : (tensor<8x8xf32>) -> ()
  %0 = "sdy.propagation_barrier"(%a) <{allowed_direction = 0 : i32}> : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = "sdy.sharding_constraint"(%0) <{sharding = #sdy.sharding<@mesh, [{"x", ?}, {?}], replicated={"y"}>}> : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %1 : tensor<8x8xf32>
}

// -----

// A mesh may be inline. A maximal one is a sub-mesh of one rank, and an empty one says nothing.
// CHECK-LABEL: func.func @main(
// CHECK-SAME:  #dist.sharding<#dist.mesh<x = 4, ranks [0, 2, 1, 3]>, [{x}]>}
// CHECK-SAME:  #dist.sharding<#dist.mesh<ranks [3]>, [{}, {}]>}
// CHECK-SAME:  tensor<2xf32>)
"sdy.mesh"() <{mesh = #sdy.mesh<[], device_ids=[3]>, sym_name = "last"}> : () -> ()
func.func @main(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=4], device_ids=[0, 2, 1, 3]>, [{"x"}]>},
                %b: tensor<8x8xf32> {sdy.sharding = #sdy.sharding<@last, []>},
                %c: tensor<2xf32> {sdy.sharding = #sdy.sharding<mesh<[]>, [{}]>}) {
  return
}

// -----

// The shardings of a callee's signature, and then the call's, become constraints.
// CHECK-LABEL: func.func @main(
// CHECK-NEXT:  dist.constraint {{.*}}, [{x}]>
// CHECK-NEXT:  nn.neg
// CHECK-NEXT:  dist.constraint {{.*}}, [{y}]>
// CHECK-NEXT:  dist.constraint {{.*}}, [{x, y}]>
// CHECK-NEXT:  return
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = call @negate(%a) {sdy.sharding = #sdy.sharding_per_value<[<@mesh, [{"x", "y"}]>]>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
func.func private @negate(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>})
    -> (tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"y"}]>}) {
  %0 = "stablehlo.negate"(%a) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// A named computation is inlined in the same way, and a composite by its decomposition.
// CHECK-LABEL: func.func @main(
// CHECK-NEXT:  dist.constraint {{.*}}, [{x}]>
// CHECK-NEXT:  nn.abs
// CHECK-NEXT:  dist.constraint {{.*}}, [{}]>
// CHECK-NEXT:  return
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "sdy.named_computation"(%a) <{name = "layer", in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>, out_shardings = #sdy.sharding_per_value<[<@mesh, [{}]>]>}> ({
  ^bb0(%b: tensor<8xf32>):
    %1 = "stablehlo.composite"(%b) <{name = "my.size", decomposition = @size}> : (tensor<8xf32>) -> tensor<8xf32>
    "sdy.return"(%1) : (tensor<8xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
func.func private @size(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "stablehlo.abs"(%a) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @main(%a: tensor<8xf32>) {
  // expected-error @below {{'stablehlo.composite' op needs a callee with one block}}
  "stablehlo.composite"(%a) <{name = "my.op", decomposition = @missing}> : (tensor<8xf32>) -> ()
  return
}

// -----

func.func @main(%a: tensor<8xf32>) {
  // expected-error @below {{'stablehlo.composite' op has other types than its callee}}
  "stablehlo.composite"(%a) <{name = "my.op", decomposition = @nothing}> : (tensor<8xf32>) -> ()
  return
}
func.func private @nothing() {
  return
}

// -----

// expected-error @below {{uses @mesh, which is not an sdy.mesh}}
func.func @main(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<@mesh, [{"x"}]>}) {
  return
}

// -----

func.func @main(%a: tensor<8xf32>) {
  // expected-error @below {{needs a sharding for each of 1 values}}
  %0 = "stablehlo.abs"(%a) {sdy.sharding = #sdy.sharding_per_value<[]>} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

// expected-error @below {{has an annotation that is not supported: sharding<mesh<["x"=2]>, [{}], unreduced=prod{"x"}>}}
func.func @main(%a: tensor<8xf32> {sdy.sharding = #sdy.sharding<mesh<["x"=2]>, [{}], unreduced=prod{"x"}>}) {
  return
}
