// DEFINE: %{apply} = dist-opt %s --dist-apply-plan=plan=/dev/stdin

// Layers are split evenly, and the spare one goes to the first stage.
// RUN: echo '{"mesh": {"pp": 2}, "pp_config": {"split_spec": "layers"}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=EVEN --implicit-check-not=split_point
// EVEN:      nn.tanh
// EVEN-NEXT: dist.split_point
// EVEN-NEXT: nn.abs

// A split goes before a module's first op, or after its last.
// RUN: echo '{"mesh": {"pp": 3}, "pp_config": {"split_spec": {"layers.0": "end", "head": "beginning"}}}' \
// RUN:   | %{apply} | FileCheck %s --check-prefix=NAMED --implicit-check-not=split_point
// NAMED:      nn.cos
// NAMED-NEXT: dist.split_point
// NAMED:      dist.split_point
// NAMED-NEXT: nn.neg

// RUN: echo '{"mesh": {"pp": 2}, "pp_config": {"split_spec": "layer"}}' \
// RUN:   | not %{apply} 2>&1 | FileCheck %s --check-prefix=PREFIX
// PREFIX:      error: pp_config.split_spec is "layer", which is not the prefix of any numbered layers
// PREFIX-NEXT: note: did you mean "layers"?

// RUN: echo '{"mesh": {"pp": 4}, "pp_config": {"split_spec": "layers"}}' \
// RUN:   | not %{apply} 2>&1 | FileCheck %s --check-prefix=FEW
// FEW: error: mesh.pp is 4, but "layers" has only 3 layers

// RUN: echo '{"mesh": {"pp": 2}, "pp_config": {"split_spec": {"heads": "beginning"}}}' \
// RUN:   | not %{apply} 2>&1 | FileCheck %s --check-prefix=UNMATCHED
// UNMATCHED:      error: "heads" matches no module that has ops
// UNMATCHED-NEXT: note: did you mean "head"?

// RUN: echo '{"mesh": {"pp": 2}, "pp_config": {"split_spec": {"layers.*": "end"}}}' \
// RUN:   | not %{apply} 2>&1 | FileCheck %s --check-prefix=MANY
// MANY: error: pp_config.split_spec makes 4 chunks, but mesh.pp is 2

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = nn.sin %x {nn.module = "layers.0.first"} : tensor<4xf32>
  %1 = nn.cos %0 {nn.module = "layers.0.second"} : tensor<4xf32>
  %2 = nn.tanh %1 {nn.module = "layers.1"} : tensor<4xf32>
  %3 = nn.abs %2 {nn.module = "layers.2"} : tensor<4xf32>
  %4 = nn.neg %3 {nn.module = "head"} : tensor<4xf32>
  return %4 : tensor<4xf32>
}
