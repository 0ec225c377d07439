// RUN: %{compact-opt} %s --dist-resume-phase=phase=step | FileCheck %s --match-full-lines
// The note agrees with the option, and goes.
module attributes {dist.compiled_to = "step"} {
}

// CHECK{LITERAL}: module {
// CHECK-NEXT{LITERAL}: }
