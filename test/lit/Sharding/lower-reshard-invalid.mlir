// RUN: dist-opt %s --split-input-file --verify-diagnostics --dist-lower-reshard

#mesh = #dist.mesh<mb = 2 time>
#forward = #dist.place<F, chunk 0, stages [0]>
!t = tensor<4x4xf32>
func.func @main(%x: !t {dist.sharding = #dist.sharding<#mesh, [{}, {}]>, dist.stages = array<i64: 0>}) {
  %0 = dist.reshard %x to <#mesh, [{mb}, {}]> {dist.place = #forward} : !t
  // expected-error @below {{this would move data between micro-batches}}
  %1 = dist.reshard %0 to <#mesh, [{}, {mb}]> {dist.place = #forward} : !t
  return
}

// -----

#mesh = #dist.mesh<x = 2, mb = 2 time>
!t = tensor<5xf32>
func.func @main(%x: !t {dist.sharding = #dist.sharding<#mesh, [{}]>, dist.stages = array<i64: 0>}) {
  %0 = dist.reshard %x to <#mesh, [{mb, x}]> {dist.place = #dist.place<F, chunk 0, stages [0]>} : !t
  // expected-error @below {{where micro-batches are uneven, the time axis must be the last to shard its dim}}
  %1 = dist.reshard %0 to <#mesh, [{x}]> {dist.place = #dist.place<after, chunk 0, stages [0]>} : !t
  return
}
