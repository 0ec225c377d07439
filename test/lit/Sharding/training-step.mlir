// The collectives of a training step all fall out of partial values.
// RUN: rm -rf %t && split-file %s %t && cd %t

// The input gradient of a column matmul is reduced over mp in each micro-batch, and
// the loss and each weight gradient over dp once a step.
// RUN: dist-opt mlp.mlir --dist-pipeline=plan=mlp.json \
// RUN:   | FileCheck %s --check-prefix=MLP --implicit-check-not="dist.{{all_|reduce_|exchange}}"
// MLP-LABEL: func.func private @forward0(
// MLP:       %[[Y:.+]] = nn.matmul {{.*}}mp = "row"
// MLP-NEXT:  dist.all_reduce %[[Y]] {{.*}}sum over {mp} : tensor<2x4xf32>
// MLP-LABEL: func.func private @backward0(
// MLP:       nn.matmul {{.*}}mp = "row"{{.*}} -> tensor<2x4xf32>
// MLP:       dist.all_reduce {{.*}}sum over {mp} : tensor<2x4xf32>
// MLP-LABEL: func.func private @after(
// MLP-DAG:   dist.all_reduce {{.*}}sum over {dp} : tensor<f32>
// MLP-DAG:   dist.all_reduce {{.*}}sum over {dp} : tensor<4x4xf32>
// MLP-DAG:   dist.all_reduce {{.*}}sum over {dp} : tensor<6x4xf32>
// MLP-DAG:   dist.all_reduce {{.*}}sum over {dp} : tensor<4x6xf32>
// MLP-LABEL: func.func @main(

// The input gradients of three column matmuls are added first, and reduced once.
// RUN: dist-opt qkv.mlir --dist-pipeline=plan=qkv.json \
// RUN:   | FileCheck %s --check-prefix=QKV --implicit-check-not="dist.{{all_|reduce_|exchange}}"
// QKV-LABEL: func.func private @backward0(
// QKV:       nn.add {{.*}} : tensor<8x4xf32>
// QKV:       %[[DX:.+]] = nn.add {{.*}} : tensor<8x4xf32>
// QKV:       dist.all_reduce %[[DX]] {{.*}}sum over {mp}
// QKV-LABEL: func.func private @after(
// QKV:       dist.all_reduce {{.*}}sum over {mp} : tensor<f32>

// Cross entropy over a sharded vocabulary reduces a number for each token, and gathers nothing.
// RUN: dist-opt head.mlir --dist-pipeline=plan=head.json \
// RUN:   | FileCheck %s --check-prefix=HEAD --implicit-check-not="dist.{{all_gather|all_to_all|exchange}}"
// HEAD: dist.all_reduce {{.*}}max over {mp} : tensor<8xf32>
// HEAD: dist.all_reduce {{.*}}sum over {mp} : tensor<8xf32>

//--- mlp.mlir
func.func @main(%in: tensor<4x4xf32> {dist.name = "in.weight", dist.role = "parameter"},
                %up: tensor<12x4xf32> {dist.name = "up.weight", dist.role = "parameter"},
                %down: tensor<4x12xf32> {dist.name = "down.weight", dist.role = "parameter"},
                %x: tensor<8x4xf32>) -> tensor<f32> {
  %0 = nn.matmul "bk,nk->bn" %x, %in : (tensor<8x4xf32>, tensor<4x4xf32>) -> tensor<8x4xf32>
  %1 = nn.tanh %0 : tensor<8x4xf32>
  %2 = nn.matmul "bk,nk->bn" %1, %up : (tensor<8x4xf32>, tensor<12x4xf32>) -> tensor<8x12xf32>
  %3 = nn.matmul "bk,nk->bn" %2, %down : (tensor<8x12xf32>, tensor<4x12xf32>) -> tensor<8x4xf32>
  %4 = nn.mul %3, %3 : tensor<8x4xf32>
  %5 = nn.reduce sum %4 over [0, 1] : tensor<8x4xf32> -> tensor<f32>
  return %5 : tensor<f32>
}
//--- mlp.json
{"mesh": {"dp": 2, "mp": 2}, "micro_batches": 2, "overlap": false, "optimizer": {"type": "sgd"},
 "mp_config": {"parallelize_plan": {"up": "colwise", "down": "rowwise"}}}
//--- qkv.mlir
!x = tensor<8x4xf32>
!w = tensor<12x4xf32>
!y = tensor<8x12xf32>
func.func @main(%in: !x {dist.name = "in", dist.role = "parameter"},
                %wq: !w {dist.name = "attention.q.weight", dist.role = "parameter"},
                %wk: !w {dist.name = "attention.k.weight", dist.role = "parameter"},
                %wv: !w {dist.name = "attention.v.weight", dist.role = "parameter"},
                %x: !x) -> tensor<f32> {
  %0 = nn.max %x, %in : !x
  %q = nn.matmul "bk,nk->bn" %0, %wq : (!x, !w) -> !y
  %k = nn.matmul "bk,nk->bn" %0, %wk : (!x, !w) -> !y
  %v = nn.matmul "bk,nk->bn" %0, %wv : (!x, !w) -> !y
  %1 = nn.mul %q, %k : !y
  %2 = nn.mul %1, %v : !y
  %3 = nn.reduce sum %2 over [0, 1] : !y -> tensor<f32>
  return %3 : tensor<f32>
}
//--- qkv.json
{"mesh": {"mp": 2}, "overlap": false, "optimizer": {"type": "sgd"},
 "mp_config": {"parallelize_plan": {"attention.*": "colwise"}}}
//--- head.mlir
func.func @main(%w: tensor<64x4xf32> {dist.name = "head.weight", dist.role = "parameter"},
                %x: tensor<8x4xf32>, %labels: tensor<8xi64>) -> tensor<f32> {
  %0 = nn.matmul "bk,nk->bn" %x, %w : (tensor<8x4xf32>, tensor<64x4xf32>) -> tensor<8x64xf32>
  %1 = nn.cross_entropy %0, %labels ignore -100 : (tensor<8x64xf32>, tensor<8xi64>) -> tensor<8xf32>
  %2 = nn.reduce sum %1 over [0] : tensor<8xf32> -> tensor<f32>
  return %2 : tensor<f32>
}
//--- head.json
{"mesh": {"mp": 2}, "optimizer": {"type": "sgd"},
 "mp_config": {"parallelize_plan": {"head": "colwise"}}}
