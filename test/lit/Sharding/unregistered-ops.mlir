// RUN: dist-opt %s --allow-unregistered-dialect --split-input-file --verify-diagnostics \
// RUN:   %{before-dist-prune} | FileCheck %s

// An op that nothing is known of runs on global tensors.
// CHECK: all_gather
// CHECK: "host.norm"(%{{.+}}) {{.*}} : (tensor<8x4xf32>) -> tensor<8x4xf32>
// CHECK: "host.print"
#mesh = #dist.mesh<x = 2>
func.func @main(%x: tensor<8x4xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>}) -> tensor<8x4xf32> {
  // expected-warning @+1 {{host.norm has no sharding rule, so it runs replicated}}
  %0 = "host.norm"(%x) : (tensor<8x4xf32>) -> tensor<8x4xf32>
  // expected-warning @+1 {{host.print has no sharding rule, so it runs replicated}}
  "host.print"(%0) : (tensor<8x4xf32>) -> ()
  return %0 : tensor<8x4xf32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{cannot end @main, which needs a return}}
  "host.return"(%x) : (tensor<4xf32>) -> ()
}
