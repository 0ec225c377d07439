// DEFINE: %{function} = delayed
// DEFINE: %{train} = echo '{"mesh": {"dp": 2}, "dp_config": {"sharding_level": 1}, \
// DEFINE:   "optimizer": {"type": "sgd", "groups": [{"params": "c"}, \
// DEFINE:     {"params": ["a", "b"], "type": "function", "function": "%{function}"}]}}' \
// DEFINE:   > %t.json && dist-opt %s --dist-apply-plan=plan=%t.json --nn-autodiff -o %t.mlir

// A function's state is added for each parameter, and sharded if it has the
// parameter's shape. Its setting is added once.
// RUN: %{train} && dist-opt %t.mlir --nn-optimizer | FileCheck %s --implicit-check-not=@delayed
// CHECK:      "optimizer.groups.0.lr"
// CHECK-SAME: {dist.name = "rate", dist.role = "setting"}
// CHECK-SAME: "optimizer.state.a.last", dist.role = "state", dist.sharding
// CHECK-SAME: "optimizer.state.a.norm", dist.role = "state", dist.state_of
// CHECK-SAME: "optimizer.state.b.last"

// Each rank runs a chain of matrix products for one of the two parameters.
// REDEFINE: %{function} = cube
// RUN: %{train} && dist-opt %t.mlir --nn-optimizer | FileCheck %s --check-prefix=SHARED
// SHARED:         nn.concat
// SHARED-NEXT:    dist.to_local {{.*}} tensor<2x4x4xf32> -> tensor<1x4x4xf32>
// SHARED-COUNT-2: nn.matmul
// SHARED-NOT:     nn.matmul
// SHARED:         dist.from_local

// REDEFINE: %{function} = absent
// RUN: %{train} && not dist-opt %t.mlir --nn-optimizer 2>&1 | FileCheck %s --check-prefix=ABSENT
// ABSENT: the program has no update function @absent

// REDEFINE: %{function} = small
// RUN: %{train} && not dist-opt %t.mlir --nn-optimizer 2>&1 | FileCheck %s --check-prefix=SMALL
// SMALL: @small takes a 'tensor<4xf32>', but "a" is a 'tensor<4x4xf32>'

// REDEFINE: %{function} = short
// RUN: %{train} && not dist-opt %t.mlir --nn-optimizer 2>&1 | FileCheck %s --check-prefix=SHORT
// SHORT: @short must first take a weight, a gradient of the same type, and a tensor<i1>

!matrix = tensor<4x4xf32>

func.func @main(%x: !matrix,
                %a: !matrix {dist.name = "a", dist.role = "parameter"},
                %b: !matrix {dist.name = "b", dist.role = "parameter"},
                %c: !matrix {dist.name = "c", dist.role = "parameter"}) -> tensor<f32> {
  %0 = nn.matmul "mk,kn->mn" %x, %a : (!matrix, !matrix) -> !matrix
  %1 = nn.matmul "mk,kn->mn" %0, %b : (!matrix, !matrix) -> !matrix
  %2 = nn.matmul "mk,kn->mn" %1, %c : (!matrix, !matrix) -> !matrix
  %loss = "nn.reduce"(%2) <{reduction = #dist<reduction sum>, dims = array<i64: 0, 1>}>
      : (!matrix) -> tensor<f32>
  return %loss : tensor<f32>
}

func.func private @delayed(%weight: !matrix, %gradient: !matrix, %is_first: tensor<i1>,
    %last: !matrix {dist.name = "last", dist.role = "state"},
    %norm: tensor<f32> {dist.name = "norm", dist.role = "state"},
    %rate: tensor<f32> {dist.name = "rate", dist.role = "setting"})
    -> (!matrix {dist.updates = 0}, !matrix {dist.updates = 3}, tensor<f32> {dist.updates = 4}) {
  %next = nn.sub %weight, %last : !matrix
  %scaled = nn.mul %norm, %rate : tensor<f32>
  return %next, %gradient, %scaled : !matrix, !matrix, tensor<f32>
}

func.func private @cube(%weight: !matrix, %gradient: !matrix, %is_first: tensor<i1>)
    -> (!matrix {dist.updates = 0}) {
  %square = nn.matmul "mk,nk->mn" %gradient, %gradient : (!matrix, !matrix) -> !matrix
  %cube = nn.matmul "mk,kn->mn" %square, %gradient : (!matrix, !matrix) -> !matrix
  %next = nn.sub %weight, %cube : !matrix
  return %next : !matrix
}

func.func private @small(%weight: tensor<4xf32>, %gradient: tensor<4xf32>, %is_first: tensor<i1>) {
  return
}

func.func private @short(%weight: !matrix) {
  return
}
