// RUN: dist-opt %s --dist-pipeline=explain --verify-diagnostics -o /dev/null

#mesh = #dist.mesh<x = 2>
func.func @main(
    %a: tensor<4x8xf32> {dist.name = "a", dist.sharding = #dist.sharding<#mesh, [-1, 0]>},
    %b: tensor<8x4xf32> {dist.name = "b", dist.sharding = #dist.sharding<#mesh, [0, -1]>})
    -> tensor<4x4xf32> {
  // expected-remark-re @+1 {{all_reduce over x for nn.matmul: "a" is sharded over x, so this result is partial ({{.*}}1 call, 64 B,}}
  %c = nn.matmul "mk,kn->mn" %a, %b : (tensor<4x8xf32>, tensor<8x4xf32>) -> tensor<4x4xf32>
  %d = nn.tanh %c : tensor<4x4xf32>
  %e = dist.constraint %d to <#mesh, [-1, -1]> : tensor<4x4xf32>
  return %e : tensor<4x4xf32>
}
