// RUN: dist-opt %s --split-input-file --verify-diagnostics --nn-specialize=shapes=x:6x4,arg1:5 | FileCheck %s

// Sizes follow forward and backward, and through a promise.
// CHECK: @main(%arg0: tensor<6x4xf32> {{.*}}) -> (tensor<24xi64>, tensor<6xf32>)
// CHECK: nn.iota along 0 : tensor<24xi64>
func.func @main(%x: tensor<?x4xf32> {dist.name = "x"}, %one: tensor<f32>) -> (tensor<?xi64>, tensor<?xf32>) {
  %0 = nn.iota along 0 : tensor<?xi64>
  %1 = nn.reshape %x : tensor<?x4xf32> -> tensor<?xf32>
  %2 = nn.convert %1 : tensor<?xf32> -> tensor<?xi64>
  %3 = nn.add %0, %2 : tensor<?xi64>
  %4 = nn.size %x along 0 : tensor<?x4xf32> -> tensor<i64>
  %5 = nn.reshape %4 : tensor<i64> -> tensor<1xi64>
  %6 = nn.broadcast %one to [] : tensor<f32> -> tensor<?xf32>
  %7 = nn.with_shape %6, %5 : tensor<?xf32>, tensor<1xi64>
  return %3, %7 : tensor<?xi64>, tensor<?xf32>
}

// -----

func.func @main(%x: tensor<?x4xf32> {dist.name = "x"}) -> tensor<?xi64> {
  // expected-error @+1 {{nothing decides the size of this value's dynamic dim}}
  %0 = nn.iota along 0 : tensor<?xi64>
  return %0 : tensor<?xi64>
}

// -----

func.func @main(%x: tensor<?x4xf32> {dist.name = "x"}, %y: tensor<?xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{with the shapes given, nn.matmul needs a dim of 6, where it has one of 5}}
  %0 = nn.matmul "kn,k->n" %x, %y : (tensor<?x4xf32>, tensor<?xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
