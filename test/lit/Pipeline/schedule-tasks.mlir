// RUN: dist-opt %{inputs}/mlp.mlir --dist-apply-plan=plan=%{inputs}/dp-pp-mp.json --nn-autodiff \
// RUN:   --nn-optimizer %{before-dist-schedule} -o %t.mlir
// DEFINE: %{without-transfers} = sed -E 's/@[a-z_0-9]+[.]to[0-9] [0-9](, )?//g'

// Under 1F1B, stage 0 runs one micro-batch ahead, and the last stage alternates.
// RUN: dist-opt %t.mlir --dist-schedule | %{without-transfers} | FileCheck %s --check-prefix=STEADY
// STEADY: dist.schedule stage 0 [@forward0 0, @forward0 1, @backward0 0, @forward0 2, @backward0 1, @forward0 3, @backward0 2, @backward0 3
// STEADY: dist.schedule stage 1 [@forward1 0, @backward1 0, @forward1 1, @backward1 1, @forward1 2, @backward1 2, @forward1 3, @backward1 3

// RUN: sed 's/schedule<"1f1b">/schedule<"gpipe">/' %t.mlir | dist-opt --dist-schedule \
// RUN:   | %{without-transfers} | FileCheck %s --check-prefix=GPIPE
// GPIPE: dist.schedule stage 0 [@forward0 0, @forward0 1, @forward0 2, @forward0 3, @backward0
// GPIPE: dist.schedule stage 1 [@forward1 0, @forward1 1, @forward1 2, @forward1 3, @backward1

// Under ZB-H1, the backward pass is two tasks, and the last stage puts the second off.
// RUN: dist-opt %{inputs}/mlp.mlir --dist-apply-plan=plan=%{inputs}/dp-pp-mp.json | sed 's/schedule<"1f1b">/schedule<"zbh1">/' \
// RUN:   | dist-opt --nn-autodiff --nn-optimizer %{before-dist-partition} | %{without-transfers} | FileCheck %s --check-prefix=HALVES
// HALVES: dist.schedule stage 1 [@forward1 0, @input_gradient1 0, @forward1 1, @input_gradient1 1, @weight_gradient1 0,

// Both ends list a transfer: after the task that makes its value, and before the one that uses it.
// Scheduling again replaces the lists.
// RUN: dist-opt %t.mlir --dist-schedule --dist-schedule \
// RUN:   | FileCheck %s --check-prefix=TRANSFERS --implicit-check-not="dist.schedule stage"
// TRANSFERS: dist.schedule stage 0 [@forward0 0, @forward0.to1 0, {{.*}}@backward1.to0 0, {{.*}}@backward0 0,
// TRANSFERS: dist.schedule stage 1 [@forward0.to1 0, {{.*}}@forward1 0, {{.*}}@backward1 0, {{.*}}@backward1.to0 0,

// RUN: sed 's/#dist.schedule<"1f1b">/"fastest"/' %t.mlir | not dist-opt --dist-schedule 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: error: dist.schedule is "fastest", which is not a schedule

// Empty chunks at the end are still in the schedule, as (kind, chunk, micro-batch).
// RUN: dist-opt %s %{before-dist-partition} | FileCheck %s --check-prefix=EMPTY
// EMPTY: dist.schedule stage 1 [] {actions = array<i64: 0, 1, 0, 0, 3, 0>}
module attributes {dist.mesh = #dist.mesh<pp = 2 stages>} {
  func.func @main(%w: tensor<f32> {dist.role = "parameter"}) -> tensor<f32> {
    %0 = nn.exp %w : tensor<f32>
    dist.split_point
    dist.split_point
    dist.split_point
    return %0 : tensor<f32>
  }
}
