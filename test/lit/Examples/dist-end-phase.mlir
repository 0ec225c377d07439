// RUN: %{compact-opt} %s --dist-end-phase=phase=step | FileCheck %s --match-full-lines
// The module says where its compilation has stopped.
module {
}

// CHECK{LITERAL}: module attributes {dist.compiled_to = "step"} {
// CHECK-NEXT{LITERAL}: }
