// What every pass asks of a program.
// RUN: dist-opt %s --split-input-file --verify-diagnostics --dist-apply-plan

// expected-error @below {{the program needs a function @main with one block}}
module {
  func.func private @main()
}

// -----

// expected-error @below {{is not supported: values are tensors of static shape}}
func.func @main(%a: tensor<?xf32>) {
  return
}

// -----

func.func @main() {
  // expected-error @below {{'i32' is not supported: values are tensors}}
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
  // expected-error @below {{@main must be straight-line code}}
  call @other() : () -> ()
  return
}

// -----

func.func @main(%a: tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2>, [0]>},
                // expected-error @below {{a program has one mesh}}
                %b: tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<y = 2>, [0]>}) {
  return
}

// -----

func.func @main(%a: tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2>, [0]>})
    -> (tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<y = 2, z = 2>, [1]>}) {
  // expected-error @below {{a program has one mesh}}
  return %a : tensor<4xf32>
}
