// RUN: %{compact-opt} %s --exec-plan-buffers | FileCheck %s --match-full-lines
// The third buffer takes the place of the first, which is dead by then.
func.func @main(%x: memref<256xi8>) {
  %a = exec.alloc : memref<256xi8>
  %b = exec.alloc : memref<256xi8>
  %c = exec.alloc : memref<256xi8>
  exec.copy %x into %a : memref<256xi8>
  exec.copy %a into %b : memref<256xi8>
  exec.copy %b into %c : memref<256xi8>
  return
}

// CHECK{LITERAL}: module {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: memref<256xi8>) attributes {exec.arena = 512 : i64} {
// CHECK-NEXT{LITERAL}:     %0 = exec.alloc at 0 : memref<256xi8>
// CHECK-NEXT{LITERAL}:     %1 = exec.alloc at 256 : memref<256xi8>
// CHECK-NEXT{LITERAL}:     %2 = exec.alloc at 0 : memref<256xi8>
// CHECK-NEXT{LITERAL}:     exec.copy %arg0 into %0 : memref<256xi8>
// CHECK-NEXT{LITERAL}:     exec.copy %0 into %1 : memref<256xi8>
// CHECK-NEXT{LITERAL}:     exec.copy %1 into %2 : memref<256xi8>
// CHECK-NEXT{LITERAL}:     return
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
