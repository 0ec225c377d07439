// RUN: dist-opt %s --split-input-file --verify-diagnostics | dist-opt --split-input-file | FileCheck %s

// CHECK-LABEL: @loops_and_branches
func.func @loops_and_branches(%p: tensor<i1>, %x: tensor<4xf32>) -> tensor<4xf32> {
  // CHECK: nn.for 3(%arg1) : (tensor<4xf32>) -> tensor<4xf32> {
  %0 = nn.for 3 (%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^body(%a: tensor<4xf32>):
    nn.yield %a : tensor<4xf32>
  }
  // CHECK: nn.while(%arg0, %0) : (tensor<i1>, tensor<4xf32>) -> tensor<i1> {
  %1 = nn.while (%p, %0) : (tensor<i1>, tensor<4xf32>) -> tensor<i1> {
  ^body(%again: tensor<i1>, %a: tensor<4xf32>):
    nn.yield %again : tensor<i1>
  }
  // CHECK: nn.if %1(%0) : (tensor<4xf32>) -> tensor<4xf32> {
  // CHECK: } else {
  %2 = nn.if %1 (%0) : (tensor<4xf32>) -> tensor<4xf32> {
  ^then(%a: tensor<4xf32>):
    nn.yield %a : tensor<4xf32>
  } else {
  ^else(%a: tensor<4xf32>):
    nn.yield %a : tensor<4xf32>
  }
  return %2 : tensor<4xf32>
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a body whose arguments are its inputs}}
  nn.for 3 (%x) : (tensor<4xf32>) -> () {
    nn.yield
  }
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a body that yields its results}}
  %0 = nn.for 3 (%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^body(%a: tensor<4xf32>):
    nn.yield
  }
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs results like its first inputs}}
  %0 = nn.for 3 () : () -> tensor<f32> {
    %1 = nn.constant dense<0.0> : tensor<f32>
    nn.yield %1 : tensor<f32>
  }
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{needs a tensor<i1> as its first carried value}}
  %0 = nn.while (%x) : (tensor<f32>) -> tensor<f32> {
  ^body(%a: tensor<f32>):
    nn.yield %a : tensor<f32>
  }
  return
}
