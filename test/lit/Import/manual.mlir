// RUN: dist-opt %s --import-stablehlo --split-input-file --verify-diagnostics | FileCheck %s

// Manual axes make the shards, and free axes constrain them. Groups name ranks,
// not positions, and these are the major half of `x`.
// CHECK-LABEL: func.func @main(
// CHECK-NEXT:  dist.to_local {{.*}} [{x}]> : tensor<8xf32> -> tensor<2xf32>
// CHECK-NEXT:  dist.constraint {{.*}} [{y, ?}]>
// CHECK-NEXT:  dist.from_local {{.*}} [{}], sum{x:(1)2}> : tensor<2xf32> -> tensor<2xf32>
// CHECK-NEXT:  dist.from_local {{.*}} [{x}]> : tensor<2xf32> -> tensor<8xf32>
// CHECK-NEXT:  return
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2], device_ids=[0, 1, 2, 3, 7, 6, 5, 4]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x", "y", ?}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    %1 = "stablehlo.all_reduce"(%b) <{replica_groups = dense<[[0, 7], [1, 6], [2, 5], [3, 4]]> : tensor<4x2xi64>}> ({
    ^bb0(%l: tensor<f32>, %r: tensor<f32>):
      %2 = "stablehlo.add"(%l, %r) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%2) : (tensor<f32>) -> ()
    }) : (tensor<2xf32>) -> tensor<2xf32>
    "sdy.return"(%1) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

// A broadcast repeats the block of each group's first rank.
// CHECK-LABEL: func.func @main(
// CHECK:       %[[STACK:.*]] = dist.from_local {{.*}} -> tensor<2x2xf32>
// CHECK-COUNT-2: nn.slice %[[STACK]] from [1, 0]
// CHECK:       nn.concat
// CHECK-NEXT:  dist.to_local
"sdy.mesh"() <{mesh = #sdy.mesh<["x"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    %1 = "stablehlo.collective_broadcast"(%b) <{replica_groups = dense<[[1, 0]]> : tensor<1x2xi64>}> : (tensor<2xf32>) -> tensor<2xf32>
    "sdy.return"(%1) : (tensor<2xf32>) -> ()
  }) : (tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{has the manual axis "z", which its mesh lacks}}
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"z"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{needs the manual axes of a dim before the free ones}}
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"y", "x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<7xf32>) -> tensor<7xf32> {
  // expected-error @below {{cannot split a dim of 7 into 4 equal shards}}
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<7xf32>) -> tensor<7xf32>
  return %0 : tensor<7xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{has a sharding of 2 dims for a tensor of 1}}
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}, {}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    // expected-error @below {{communicates along the axis "y", which is not manual}}
    %1 = "stablehlo.all_reduce"(%b) <{replica_groups = dense<[[0, 1], [2, 3], [4, 5], [6, 7]]> : tensor<4x2xi64>}> ({
    ^bb0(%l: tensor<f32>, %r: tensor<f32>):
      %2 = "stablehlo.add"(%l, %r) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%2) : (tensor<f32>) -> ()
    }) : (tensor<2xf32>) -> tensor<2xf32>
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    // expected-error @below {{is supported only with groups that run along axes of the mesh}}
    %1 = "stablehlo.all_reduce"(%b) <{replica_groups = dense<[[0, 2, 4, 6]]> : tensor<1x4xi64>}> ({
    ^bb0(%l: tensor<f32>, %r: tensor<f32>):
      %2 = "stablehlo.add"(%l, %r) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%2) : (tensor<f32>) -> ()
    }) : (tensor<2xf32>) -> tensor<2xf32>
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    // expected-error @below {{is supported only as a sum, a maximum or a minimum}}
    %1 = "stablehlo.all_reduce"(%b) <{replica_groups = dense<[[0, 2, 4, 6], [1, 3, 5, 7]]> : tensor<2x4xi64>}> ({
    ^bb0(%l: tensor<f32>, %r: tensor<f32>):
      %2 = "stablehlo.multiply"(%l, %r) : (tensor<f32>, tensor<f32>) -> tensor<f32>
      "stablehlo.return"(%2) : (tensor<f32>) -> ()
    }) : (tensor<2xf32>) -> tensor<2xf32>
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    // expected-error @below {{has rank 8 in source_target_pairs, which the mesh lacks}}
    %1 = "stablehlo.collective_permute"(%b) <{source_target_pairs = dense<[[0, 8]]> : tensor<1x2xi64>}> : (tensor<2xf32>) -> tensor<2xf32>
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

"sdy.mesh"() <{mesh = #sdy.mesh<["x"=4, "y"=2]>, sym_name = "mesh"}> : () -> ()
func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  %0 = "sdy.manual_computation"(%a) <{manual_axes = #sdy<manual_axes{"x"}>,
      in_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>,
      out_shardings = #sdy.sharding_per_value<[<@mesh, [{"x"}]>]>}> ({
  ^bb0(%b: tensor<2xf32>):
    // expected-error @below {{with no target twice}}
    %1 = "stablehlo.collective_permute"(%b) <{source_target_pairs = dense<[[0, 2], [4, 2]]> : tensor<2x2xi64>}> : (tensor<2xf32>) -> tensor<2xf32>
    "sdy.return"(%b) : (tensor<2xf32>) -> ()
  }) : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @main() {
  // expected-error @below {{'stablehlo.partition_id' op is supported only in an sdy.manual_computation on a mesh}}
  %0 = "stablehlo.partition_id"() : () -> tensor<ui32>
  return
}

// -----

module attributes {mhlo.num_replicas = 2 : i32} {
  func.func @main() {
    // expected-error @below {{'stablehlo.replica_id' op is supported only in a program of one replica}}
    %0 = "stablehlo.replica_id"() : () -> tensor<ui32>
    return
  }
}
