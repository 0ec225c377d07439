// RUN: %{compact-opt} %s --dist-verify=state=placed --verify-diagnostics
// It changes nothing, and says which pass is missing.
// expected-error @below {{this has no stages; run dist-tag-chunks first}}
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  return %x : tensor<4xf32>
}
