// RUN: dist-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<4xf32>) {
  // expected-error @below {{needs a dim of a tensor of rank 1, not -1}}
  %0 = nn.argsort %a along -1 : (tensor<4xf32>) -> tensor<4xi64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{expected 1 or more operands}}
  %0 = nn.argsort along 0 : () -> tensor<4xi64>
  return
}

// -----

func.func @f(%a: tensor<4xf32>, %i: tensor<3xi64>) {
  // expected-error @below {{has the sizes 4 and 3 for 't'}}
  %0 = nn.scatter mul "*,t->t" %a[%i] with %a
      : (tensor<4xf32>, tensor<4xf32>, tensor<3xi64>) -> tensor<4xf32>
  return
}
