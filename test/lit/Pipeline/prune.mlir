// RUN: dist-opt %s %{before-dist-prune} -o %t.mlir

// Each stage keeps its own ops and tensors, and a transfer becomes a send and a receive.
// RUN: dist-opt %t.mlir --dist-prune --dist-verify=state=local \
// RUN:   | FileCheck %s --check-prefixes=FIRST,SECOND --implicit-check-not="{{nn.sin|nn.div|dist.name|dist.transfer}}"

// Rank 2 is at pp = 1, and gets that stage's program alone.
// RUN: dist-opt %t.mlir --dist-prune=rank=2 \
// RUN:   | FileCheck %s --check-prefix=SECOND --implicit-check-not="{{nn.sin|dist.ranks|dist.send}}"

// FIRST:       dist.ranks = array<i64: 0, 1, 0, 2>
// FIRST:       nn.sin
// FIRST:       dist.send %{{.+}} to stage 1 : tensor<4xf32>
// FIRST:       func.func @main({{.*}}dist.name = "first"
// FIRST:       dist.schedule stage 0
// SECOND:      dist.ranks = array<i64: 1, 1, 0, 2>
// SECOND:      dist.recv from stage 0 : tensor<4xf32>
// SECOND:      nn.div
// SECOND:      func.func @main({{.*}}dist.name = "second"
// SECOND-SAME: dist.name = "result0"
// SECOND:      dist.schedule stage 1

// RUN: not dist-opt %t.mlir --dist-prune=rank=4 2>&1 | FileCheck %s --check-prefix=NO-RANK
// NO-RANK: error: there is no rank 4: the mesh has 4

#mesh = #dist.mesh<pp = 2 stages, x = 2>
#sharded = #dist.sharding<#mesh, [{x}]>
!t = tensor<8xf32>
func.func @main(%first: !t {dist.name = "first", dist.role = "parameter", dist.sharding = #sharded},
                %second: !t {dist.name = "second", dist.role = "parameter"}) -> !t {
  %0 = nn.sin %first : !t
  dist.split_point
  %1 = nn.div %0, %second : !t
  return %1 : !t
}
