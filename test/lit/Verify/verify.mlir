// RUN: dist-opt %s --split-input-file --verify-diagnostics --dist-verify=state=placed

// expected-error @below {{this is on a stage that the mesh lacks}}
func.func @main(%a: tensor<f32> {dist.stages = array<i64: 1>}) {
  return
}

// -----

module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main() {
    // expected-note @below {{this is on another}}
    %0 = nn.iota along 0 {dist.place = #dist.place<F, chunk 0, stages [1]>} : tensor<4xi64>
    // expected-error @below {{all of chunk 0 must be on one stage}}
    %1 = nn.iota along 0 {dist.place = #dist.place<F, chunk 0, stages [0]>} : tensor<4xi64>
    return
  }
}

// -----

func.func @main() {
  // expected-error @below {{nn.constant is in chunk 0, but what it serves is in chunk 1}}
  %0 = nn.constant {dist.place = #dist.place<I, chunk 0, stages [0]>} dense<1.0> : tensor<f32>
  %1 = nn.neg %0 {dist.place = #dist.place<I, chunk 1, stages [0]>} : tensor<f32>
  return
}

// -----

func.func @main() {
  %0 = nn.iota along 0 {dist.place = #dist.place<W, chunk 0, stages [0]>} : tensor<4xi64>
  // expected-error @below {{runs in phase F, but uses a value of the later phase W}}
  %1 = nn.neg %0 {dist.place = #dist.place<F, chunk 0, stages [0]>} : tensor<4xi64>
  return
}

// -----

func.func @main() {
  // expected-error @below {{this has no stages; run dist-tag-chunks first}}
  %0 = nn.iota along 0 {dist.place = #dist.place<F>} : tensor<4xi64>
  return
}
