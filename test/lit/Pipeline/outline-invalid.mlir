// RUN: dist-opt %s --split-input-file --verify-diagnostics %{before-dist-outline} --dist-outline

func.func private @forward0()
// expected-error @below {{the name @forward0 is needed for a task}}
func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = nn.sin %x : tensor<f32>
  return %0 : tensor<f32>
}

// -----

module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%x: tensor<f32>) -> tensor<f32> {
    %0 = nn.sin %x {dist.place = #dist.place<F, chunk 1, stages [1]>} : tensor<f32>
    // expected-error @below {{nn.cos uses a value from a later chunk}}
    %1 = nn.cos %0 {dist.place = #dist.place<F, chunk 0, stages [0]>} : tensor<f32>
    return %1 : tensor<f32>
  }
}
