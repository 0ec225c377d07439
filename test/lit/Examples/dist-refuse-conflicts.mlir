// RUN: %{compact-opt} %s --dist-pipeline --verify-diagnostics
// The running sum needs the dim that the argument has sharded. The pipeline ends with this pass.
#mesh = #dist.mesh<dp = 2>
module attributes {dist.strict} {
  func.func @main(%x: tensor<8xf32> {dist.sharding = #dist.sharding<#mesh, [{dp}]>}) -> tensor<8xf32> {
    // expected-error @below {{the plan is strict, and does not imply the all_gather for nn.cumsum}}
    %0 = nn.cumsum %x along 0 : tensor<8xf32>
    return %0 : tensor<8xf32>
  }
}
