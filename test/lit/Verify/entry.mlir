// What every pass asks of a program.
// RUN: dist-opt %s --split-input-file --verify-diagnostics --dist-apply-plan

// expected-error @below {{the program needs a function @main with one block}}
module {
  func.func private @main()
}

// -----

func.func @main() {
  // expected-error @below {{has a dynamic dim, but no argument has one}}
  %0 = nn.iota along 0 : tensor<?xi64>
  return
}

// -----

func.func @main() {
  // expected-error @below {{'i32' is not supported: values are ranked tensors}}
  %0 = arith.constant 1 : i32
  return
}

// -----

// expected-error @below {{is past the limit of 24 dims or 2^48 elements}}
func.func @main(%a: tensor<4294967296x4294967296xf32>) {
  return
}

// -----

func.func private @other()
func.func @main() {
  // expected-error @below {{the loops and branches are nn.for, nn.while and nn.if}}
  call @other() : () -> ()
  return
}
