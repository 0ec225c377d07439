// RUN: dist-opt %s --verify-diagnostics %{before-dist-select-impl}

// expected-error @+1 {{run dist-unify-meshes first}}
func.func @main(%a: tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<x = 2>, [0]>},
                %b: tensor<4xf32> {dist.sharding = #dist.sharding<#dist.mesh<y = 2>, [0]>}) -> tensor<4xf32> {
  %0 = nn.add %a, %b : tensor<4xf32>
  return %0 : tensor<4xf32>
}
