// RUN: dist-opt %s --split-input-file --verify-diagnostics --nn-decompose %{before-dist-select-impl}

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = nn.for 2 (%x) : (tensor<4xf32>) -> tensor<4xf32> {
  ^body(%a: tensor<4xf32>):
    // expected-error @+1 {{random numbers are counted by step, and cannot be drawn in a loop or a branch}}
    %1 = nn.dropout %a rate 0.5 stream 0 : tensor<4xf32>
    nn.yield %1 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

func.func @main() {
  nn.for 2 () : () -> () {
    // expected-error @+1 {{cannot be in a loop or a branch}}
    dist.split_point
    nn.yield
  }
  return
}
