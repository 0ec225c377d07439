// RUN: dist-opt %s --split-input-file --verify-diagnostics --canonicalize --cse --nn-decompose \
// RUN:   | FileCheck %s

// Two ranges that look alike may differ in length.
// CHECK-COUNT-2: nn.iota
func.func @main(%x: tensor<?xi64>, %y: tensor<?xi64>) -> (tensor<?xi64>, tensor<?xi64>) {
  %0 = nn.iota along 0 : tensor<?xi64>
  %1 = nn.iota along 0 : tensor<?xi64>
  %2 = nn.add %x, %0 : tensor<?xi64>
  %3 = nn.add %y, %1 : tensor<?xi64>
  return %2, %3 : tensor<?xi64>, tensor<?xi64>
}

// -----

// A reshape that swaps two sizes goes by way of one dim, and the types keep its promise.
// CHECK:      nn.reshape %arg0 {{.*}} -> tensor<?xf32, #dist.sizes<"arg0.0 * arg0.1">>
// CHECK-NEXT: nn.reshape {{.*}} -> tensor<?x?xf32, #dist.sizes<"arg0.1", "arg0.0">>
// CHECK-NOT:  nn.with_shape
func.func @main(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %0 = nn.size %x along 1 : tensor<?x?xf32> -> tensor<i64>
  %1 = nn.size %x along 0 : tensor<?x?xf32> -> tensor<i64>
  %2 = nn.reshape %0 : tensor<i64> -> tensor<1xi64>
  %3 = nn.reshape %1 : tensor<i64> -> tensor<1xi64>
  %shape = nn.concat %2, %3 along 0 : (tensor<1xi64>, tensor<1xi64>) -> tensor<2xi64>
  %4 = nn.reshape %x : tensor<?x?xf32> -> tensor<?x?xf32>
  %5 = nn.with_shape %4, %shape : tensor<?x?xf32>, tensor<2xi64>
  return %5 : tensor<?x?xf32>
}

// -----

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %two = nn.constant dense<2> : tensor<i64>
  %0 = nn.size %x along 0 : tensor<?xf32> -> tensor<i64>
  %1 = nn.div %0, %two : tensor<i64>
  %half = nn.reshape %1 : tensor<i64> -> tensor<1xi64>
  %2 = nn.slice %x from [0] by [1] : tensor<?xf32> -> tensor<?xf32>
  // expected-error @+1 {{nn.with_shape needs a dim of floordiv(arg0.0, 2), where it has one of arg0.0}}
  %3 = nn.with_shape %2, %half : tensor<?xf32>, tensor<1xi64>
  return %3 : tensor<?xf32>
}
