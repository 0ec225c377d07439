// Programs that no pass would write.
// RUN: dist-opt %s --split-input-file --verify-diagnostics --exec-verify

module attributes {dist.mesh = #dist.mesh<x = 2>} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    // expected-error @below {{an arena is past the limit of 2^62 bytes}}
    func.func @main() attributes {exec.arena = -1} {
      return
    }
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 2>} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    func.func @main() attributes {exec.arena = 256} {
      // expected-error @below {{a buffer of @main is not in its arena}}
      %a = exec.alloc at 256 : memref<8xi8>
      %0 = exec.view %a[0] : memref<8xi8> -> memref<2xf32>
      exec.copy %0 into %0 : memref<2xf32>
      return
    }
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 2>} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    // expected-error @below {{@main calls itself}}
    func.func @main() attributes {exec.arena = 256} {
      exec.call @main() at 0
      return
    }
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 2>} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    func.func @main() attributes {exec.arena = 256} {
      // expected-error @below {{outside a kernel, a constant must be an i64}}
      %0 = arith.constant 1.0 : f32
      return
    }
  }
}

// -----

// expected-error @below {{a sum of scalars is past the limit of 2^63}}
module attributes {dist.mesh = #dist.mesh<x = 2>} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    func.func @main() attributes {exec.arena = 256} {
      %0 = arith.constant 4611686018427387904 : i64
      %1 = arith.addi %0, %0 : i64
      return
    }
  }
}

// -----

// expected-error @below {{a stage is 3, which is out of range}}
module attributes {dist.mesh = #dist.mesh<x = 2>} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    func.func @main() attributes {exec.arena = 256} {
      %a = exec.alloc at 0 : memref<8xi8>
      %0 = exec.view %a[0] : memref<8xi8> -> memref<2xf32>
      exec.send %0 to stage 3 : memref<2xf32>
      return
    }
  }
}

// -----

module {
  // expected-error @below {{a program needs the dist.mesh of the module around it}}
  module attributes {dist.mesh = #dist.mesh<x = 2>, dist.ranks = array<i64: 0, 2>} {
  }
}

// -----

module attributes {dist.mesh = #dist.mesh<x = 2, pp = 2 stages>} {
  // expected-error @below {{a program needs the dist.mesh of the module around it}}
  module attributes {dist.mesh = #dist.mesh<x = 2>, dist.ranks = array<i64: 0, 2>} {
  }
}

// -----

// expected-error @below {{a sum's register is 9, which is out of range}}
module attributes {dist.mesh = #dist.mesh<x = 2>} {
  module attributes {dist.ranks = array<i64: 0, 2>} {
    func.func @task(%i: i64) attributes {exec.arena = 0, exec.accumulators = array<i64: 9, 0>} {
      return
    }
    func.func @main() attributes {exec.arena = 0} {
      %0 = arith.constant 0 : i64
      exec.call @task(%0) at 0 : i64
      return
    }
  }
}
