// RUN: dist-opt %s --split-input-file --verify-diagnostics --nn-to-linalg

module attributes {dist.mesh = #dist.mesh<>} {
  // expected-error @below {{a pruned program needs one dist.schedule}}
  module attributes {dist.ranks = array<i64>} {
    func.func @main() {
      return
    }
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<>} {
  module attributes {dist.ranks = array<i64>} {
    func.func @main() {
      return
    }
    // expected-error @below {{lists @missing, which is not a repeated task}}
    dist.schedule stage 0 [@missing 0]
  }
}

// -----

#mesh = #dist.mesh<>
module attributes {dist.mesh = #mesh} {
  module attributes {dist.ranks = array<i64>} {
    // expected-error @below {{an argument or a result needs a name, a shape, a sharding}}
    func.func @main(%x: tensor<f32> {dist.sharding = #dist.sharding<#mesh, []>}) {
      return
    }
    dist.schedule stage 0 []
  }
}
