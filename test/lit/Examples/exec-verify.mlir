// RUN: %{compact-opt} %s --exec-verify --verify-diagnostics
// Both stages send before they receive, and no send is taken to buffer.
// expected-error @below {{the ranks would deadlock}}
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  module attributes {dist.ranks = array<i64: 0, 1>} {
    func.func @main() attributes {exec.arena = 256} {
      %a = exec.alloc at 0 : memref<8xi8>
      exec.send %a to stage 1 : memref<8xi8>
      exec.recv %a from stage 1 : memref<8xi8>
      return
    }
  }
  module attributes {dist.ranks = array<i64: 1, 1>} {
    func.func @main() attributes {exec.arena = 256} {
      %a = exec.alloc at 0 : memref<8xi8>
      exec.send %a to stage 0 : memref<8xi8>
      exec.recv %a from stage 0 : memref<8xi8>
      return
    }
  }
}
