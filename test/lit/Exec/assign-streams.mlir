// RUN: dist-opt %s --split-input-file --exec-assign-streams \
// RUN:   | FileCheck %s --implicit-check-not="exec.{{record|wait}}"

#mesh = #dist.mesh<x = 2, y = 2>
!buffer = memref<1024xi8>
!view = memref<64xf32>

// Stream 0 waits only when it must. It may read a collective's source, but not
// write it.
// CHECK-LABEL: @needs(
// CHECK:      exec.record event 0
// CHECK-NEXT: exec.wait on 1 event 0
// CHECK-NEXT: exec.all_reduce on 1
// CHECK-NEXT: exec.record on 1 event 2
// CHECK-NEXT: exec.copy
// CHECK-NEXT: exec.wait event 2
// CHECK-NEXT: exec.copy
func.func @needs(%frame: !buffer) {
  %0 = exec.view %frame[0] : !buffer -> !view
  %1 = exec.view %frame[256] : !buffer -> !view
  %2 = exec.view %frame[512] : !buffer -> !view
  exec.all_reduce %0 into %1 sum over <#mesh, {x}> : !view, !view
  exec.copy %0 into %2 : !view
  exec.copy %2 into %0 : !view
  return
}

// Each group of ranks has a stream. A collective that holds a temporary is
// joined when the next one on its stream starts, and all are joined by the end
// of the function.
// CHECK-LABEL: @buckets(
// CHECK:      exec.record event 0
// CHECK-NEXT: exec.wait on 1 event 0
// CHECK-NEXT: exec.all_reduce on 1
// CHECK-NEXT: exec.record on 1 event 2
// CHECK-NEXT: exec.record event 0
// CHECK-NEXT: exec.wait on 2 event 0
// CHECK-NEXT: exec.all_reduce on 2
// CHECK-NEXT: exec.record on 2 event 3
// CHECK-NEXT: exec.wait event 2
// CHECK-NEXT: exec.record event 0
// CHECK-NEXT: exec.wait on 1 event 0
// CHECK-NEXT: exec.all_reduce on 1
// CHECK-NEXT: exec.record on 1 event 2
// CHECK-NEXT: exec.wait event 2
// CHECK-NEXT: exec.wait event 3
// CHECK-NEXT: return
func.func @buckets(%frame: !buffer) {
  %temporary = exec.alloc : !buffer
  %from = exec.view %temporary[0] : !buffer -> !view
  %0 = exec.view %frame[0] : !buffer -> !view
  %1 = exec.view %frame[256] : !buffer -> !view
  %2 = exec.view %frame[512] : !buffer -> !view
  exec.all_reduce %from into %0 sum over <#mesh, {x}> : !view, !view
  exec.all_reduce %from into %1 sum over <#mesh, {y}> : !view, !view
  exec.all_reduce %from into %2 sum over <#mesh, {x}> : !view, !view
  return
}

// -----

!slot = memref<256xi8>
!view = memref<64xf32>

func.func @make(%slot: !slot) {
  %temporary = exec.alloc : !slot
  %0 = exec.view %temporary[0] : !slot -> !view
  %1 = exec.view %slot[0] : !slot -> !view
  exec.copy %0 into %1 : !view
  return
}

// CHECK-LABEL: @send(
// CHECK:       exec.send %
func.func @send(%slot: !slot) {
  %0 = exec.view %slot[0] : !slot -> !view
  exec.send %0 to stage 1 : !view
  return
}

// With two slots, a send goes on during the next iteration's task. The first
// iteration waits for an event that is recorded in the same step.
// CHECK-LABEL: @two_slots(
// CHECK-NEXT: exec.record event 1
// CHECK:      exec.call @make
// CHECK-NEXT: exec.wait event 1
// CHECK-NEXT: exec.record event 0
// CHECK-NEXT: exec.wait on 1 event 0
// CHECK-NEXT: exec.group on 1
// CHECK:      exec.record on 1 event 1
// CHECK-NEXT: }
// CHECK-NEXT: exec.wait event 1
func.func @two_slots() {
  %ring = exec.alloc : memref<512xi8>
  exec.for %i in 4 {
    %slot = exec.slot %ring[%i] : memref<512xi8> -> !slot
    exec.call @make(%slot) : !slot
    exec.group { exec.call @send(%slot) : !slot }
  }
  return
}

// With one slot, the task must wait for the send.
// CHECK-LABEL: @one_slot(
// CHECK-NEXT: exec.record event 1
// CHECK:      exec.wait event 1
// CHECK-NEXT: exec.call @make
// CHECK-NEXT: exec.record event 0
// CHECK-NEXT: exec.wait on 1 event 0
// CHECK:      exec.record on 1 event 1
// CHECK:      exec.wait event 1
func.func @one_slot() {
  %slot = exec.alloc : !slot
  exec.for %i in 4 {
    exec.call @make(%slot) : !slot
    exec.group { exec.call @send(%slot) : !slot }
  }
  return
}
