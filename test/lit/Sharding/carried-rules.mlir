// RUN: dist-opt %s --allow-unregistered-dialect --split-input-file --verify-diagnostics %{before-dist-outline} | FileCheck %s

// An op that carries a rule is sharded by it, so this sum is partial.
// CHECK: "host.row_sums"{{.*}}[{x}], sum{y}>
// CHECK: dist.all_reduce {{.*}} over {y}
#mesh = #dist.mesh<x = 2, y = 2>
func.func @main(%a: tensor<8x4xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>}) -> tensor<8xf32> {
  %0 = "host.row_sums"(%a) {dist.rule = #dist.rule<([i, j]) -> ([i]) {i = 8, j = 4 reduced} linear first>} : (tensor<8x4xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{the factor j has no size}}
  %0 = "host.op"(%a) {dist.rule = #dist.rule<([i]) -> ([j]) {i = 8}>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{multiply to the static sizes of the dims}}
  %0 = "host.op"(%a) {dist.rule = #dist.rule<([i]) -> ([i]) {i = 4}>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{reduced and in none}}
  %0 = "host.op"(%a) {dist.rule = #dist.rule<([i]) -> ([i]) {i = 8 reduced}>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{a rule that names axes begins with its mesh}}
  %0 = "host.op"(%a) {dist.rule = #dist.rule<([i]) -> ([i]) {i = 8 given over {x}}>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}

// -----

func.func @main(%a: tensor<8xf32>) -> tensor<8xf32> {
  // expected-error @below {{has a rule of its own, which differs from its dist.rule}}
  %0 = "nn.exp"(%a) {dist.rule = #dist.rule<([i]) -> ([i]) {i = 8} linear together>} : (tensor<8xf32>) -> tensor<8xf32>
  return %0 : tensor<8xf32>
}
