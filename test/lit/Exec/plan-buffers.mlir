// RUN: dist-opt %s --split-input-file --verify-diagnostics --exec-plan-buffers | FileCheck %s

!buffer = memref<1024xi8>
!view = memref<256xf32>

// Of a chain of three buffers, the first and the last share memory.
// CHECK-LABEL: func.func @chain() attributes {exec.arena = 2048 :
// CHECK-NEXT:  exec.alloc at [[#OFFSET:]]
// CHECK-NEXT:  exec.alloc
// CHECK-NEXT:  exec.alloc at [[#OFFSET]]
func.func @chain() {
  %a = exec.alloc : !buffer
  %b = exec.alloc : !buffer
  %c = exec.alloc : !buffer
  %0 = exec.view %a[0] : !buffer -> !view
  %1 = exec.view %b[0] : !buffer -> !view
  %2 = exec.view %c[0] : !buffer -> !view
  exec.copy %0 into %1 : !view
  exec.copy %1 into %2 : !view
  return
}

// A callee's temporaries lie beside what is live across the call, and two calls share them.
// CHECK-LABEL: func.func @caller() attributes {exec.arena = 3072 :
// CHECK:       exec.call @chain() at [[#OFFSET:]]
// CHECK-NEXT:  exec.call @chain() at [[#OFFSET]]
func.func @caller() {
  %a = exec.alloc : !buffer
  %0 = exec.view %a[0] : !buffer -> !view
  exec.recv %0 from stage 1 : !view
  exec.call @chain()
  exec.call @chain()
  exec.send %0 to stage 1 : !view
  return
}

// A buffer from outside a loop is live throughout the loop.
// CHECK-LABEL: func.func @loop() attributes {exec.arena = 2048 :
func.func @loop() {
  %a = exec.alloc : !buffer
  %0 = exec.view %a[0] : !buffer -> !view
  exec.for %i in 2 {
    exec.send %0 to stage 1 : !view
    %b = exec.alloc : !buffer
    %1 = exec.view %b[0] : !buffer -> !view
    exec.recv %1 from stage 1 : !view
  }
  return
}

// A group's transfers run together.
// CHECK-LABEL: func.func @group() attributes {exec.arena = 2048 :
func.func @group() {
  %a = exec.alloc : !buffer
  %b = exec.alloc : !buffer
  %0 = exec.view %a[0] : !buffer -> !view
  %1 = exec.view %b[0] : !buffer -> !view
  exec.group {
    exec.send %0 to stage 1 : !view
    exec.recv %1 from stage 1 : !view
  }
  return
}

// A stream that never joins may be late, so the buffers that it accesses are
// not reused.
// CHECK-LABEL: func.func @streams() attributes {exec.arena = 2048 :
func.func @streams() {
  %a = exec.alloc : !buffer
  %b = exec.alloc : !buffer
  %0 = exec.view %a[0] : !buffer -> !view
  %1 = exec.view %b[0] : !buffer -> !view
  exec.send on 1 %0 to stage 1 : !view
  exec.recv %1 from stage 1 : !view
  return
}

// A buffer that another stream accesses is live until the join, and no longer.
// CHECK-LABEL: func.func @joined() attributes {exec.arena = 2048 :
func.func @joined() {
  %a = exec.alloc : !buffer
  %b = exec.alloc : !buffer
  %c = exec.alloc : !buffer
  %0 = exec.view %a[0] : !buffer -> !view
  %1 = exec.view %b[0] : !buffer -> !view
  %2 = exec.view %c[0] : !buffer -> !view
  exec.record event 0
  exec.wait on 1 event 0
  exec.send on 1 %0 to stage 1 : !view
  exec.record on 1 event 1
  exec.recv %1 from stage 1 : !view
  exec.wait event 1
  exec.copy %1 into %2 : !view
  return
}

// Such a buffer is live from the fork, since the stream need not wait for later
// work.
// CHECK-LABEL: func.func @forked() attributes {exec.arena = 2048 :
func.func @forked() {
  %a = exec.alloc : !buffer
  %b = exec.alloc : !buffer
  %0 = exec.view %a[0] : !buffer -> !view
  %1 = exec.view %b[0] : !buffer -> !view
  exec.record event 0
  exec.wait on 1 event 0
  exec.send %0 to stage 1 : !view
  exec.recv on 1 %1 from stage 1 : !view
  exec.record on 1 event 1
  exec.wait event 1
  return
}

// -----

// expected-error @below {{a function that calls itself has no fixed arena}}
func.func @forever() {
  exec.call @forever()
  return
}

// -----

// expected-error @below {{the buffers together are past the limit of 2^62 bytes}}
func.func @huge() {
  %a = exec.alloc : memref<2305843009213693952xi8>
  %b = exec.alloc : memref<2305843009213693952xi8>
  return
}
