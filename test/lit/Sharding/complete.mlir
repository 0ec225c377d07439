// RUN: dist-opt %s --split-input-file --verify-diagnostics --dist-tag-chunks --dist-complete | FileCheck %s

// Axes spread forward, and follow their dims through a transpose.
// CHECK-LABEL: func.func @main
// CHECK-SAME:  -> (tensor<6x4xf32> {dist.sharding = #dist.sharding<#mesh, [{y}, {x}]>
// CHECK:       nn.tanh {{.*}}<#mesh, [{x}, {y}]>
// CHECK:       nn.transpose {{.*}}<#mesh, [{y}, {x}]>
#mesh = #dist.mesh<x = 2, y = 2>
func.func @main(%a: tensor<4x6xf32> {dist.sharding = #dist.sharding<#mesh, [0, 1]>}) -> tensor<6x4xf32> {
  %0 = nn.tanh %a : tensor<4x6xf32>
  %1 = nn.transpose %0 by [1, 0] : tensor<4x6xf32> -> tensor<6x4xf32>
  return %1 : tensor<6x4xf32>
}

// -----

// Axes spread backward too, from a result to both operands of a matmul.
// CHECK-LABEL: func.func @main
// CHECK-SAME:  tensor<4x6xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>
// CHECK-SAME:  tensor<6x8xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {y}]>
#mesh = #dist.mesh<x = 2, y = 2>
func.func @main(%a: tensor<4x6xf32>, %b: tensor<6x8xf32>)
    -> (tensor<4x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>}) {
  %0 = nn.matmul "mk,kn->mn" %a, %b : (tensor<4x6xf32>, tensor<6x8xf32>) -> tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

// An open dim gains an axis, and a closed one does not.
// CHECK-LABEL: func.func @main
// CHECK-SAME:  "open", dist.sharding = #dist.sharding<#mesh, [{x, y}]>
// CHECK-SAME:  "closed", dist.sharding = #dist.sharding<#mesh, [{x}]>
#mesh = #dist.mesh<x = 2, y = 2>
!t = tensor<8xf32>
func.func @main(%a: !t {dist.sharding = #dist.sharding<#mesh, [{x, y}]>},
                %b: !t {dist.name = "open", dist.sharding = #dist.sharding<#mesh, [{x, ?}]>},
                %c: !t {dist.name = "closed", dist.sharding = #dist.sharding<#mesh, [{x}]>}) -> (!t, !t) {
  %0 = nn.add %a, %b : !t
  %1 = nn.add %a, %c : !t
  return %0, %1 : !t, !t
}

// -----

// Flattening two sharded dims keeps both as factors, so nothing moves.
// CHECK-LABEL: func.func @main
// CHECK:       nn.reshape {{.*}}<#mesh, [6{x} * 8{y}]>
#mesh = #dist.mesh<x = 2, y = 2>
func.func @main(%a: tensor<6x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>}) -> tensor<48xf32> {
  %0 = nn.reshape %a : tensor<6x8xf32> -> tensor<48xf32>
  return %0 : tensor<48xf32>
}

// -----

// An axis that is larger than the new outer dim is shared between two dims.
// CHECK-LABEL: func.func @main
// CHECK:       nn.reshape {{.*}}<#mesh, [{x:(1)2}, {x:(2)2}]>
#mesh = #dist.mesh<x = 4>
func.func @main(%a: tensor<16xf32> {dist.sharding = #dist.sharding<#mesh, [{x}]>}) -> tensor<2x8xf32> {
  %0 = nn.reshape %a : tensor<16xf32> -> tensor<2x8xf32>
  return %0 : tensor<2x8xf32>
}

// -----

// A large batch keeps a contested axis, and the small weight is gathered.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}<#mesh, [{x}, {}]>
#mesh = #dist.mesh<x = 2>
func.func @main(%a: tensor<1024x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>},
                %w: tensor<8x8xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {x}]>}) -> tensor<1024x8xf32> {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (tensor<1024x8xf32>, tensor<8x8xf32>) -> tensor<1024x8xf32>
  return %0 : tensor<1024x8xf32>
}

// -----

// A large weight keeps a contested axis, and the small batch is gathered.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}<#mesh, [{}, {x}]>
#mesh = #dist.mesh<x = 2>
func.func @main(%a: tensor<8x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>},
                %w: tensor<8x1024xf32> {dist.sharding = #dist.sharding<#mesh, [{}, {x}]>}) -> tensor<8x1024xf32> {
  %0 = nn.matmul "mk,kn->mn" %a, %w : (tensor<8x8xf32>, tensor<8x1024xf32>) -> tensor<8x1024xf32>
  return %0 : tensor<8x1024xf32>
}

// -----

// A pinned operand wins whatever that costs.
// CHECK-LABEL: func.func @main
// CHECK:       nn.matmul {{.*}}<#mesh, [{}, {x}]>
#mesh = #dist.mesh<x = 2>
func.func @main(%a: tensor<1024x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {}]>},
                %w: tensor<8x8xf32>) -> tensor<1024x8xf32> {
  %0 = dist.constraint %w to <#mesh, [{}, {x}]> pinned : tensor<8x8xf32>
  %1 = nn.matmul "mk,kn->mn" %a, %0 : (tensor<1024x8xf32>, tensor<8x8xf32>) -> tensor<1024x8xf32>
  return %1 : tensor<1024x8xf32>
}

// -----

// A running sum needs its dim unsharded, and keeps the other dim sharded.
// CHECK-LABEL: func.func @main
// CHECK:       nn.cumsum {{.*}}<#mesh, [{x{{.*}}, {}]>
#mesh = #dist.mesh<x = 2, y = 2>
func.func @main(%a: tensor<4x8xf32> {dist.sharding = #dist.sharding<#mesh, [{x}, {y}]>}) -> tensor<4x8xf32> {
  %0 = nn.cumsum %a along 1 : tensor<4x8xf32>
  return %0 : tensor<4x8xf32>
}

// -----

// An op with no rule runs replicated.
// CHECK-LABEL: func.func @main
// CHECK:       math.atan {{.*}}<#mesh, [{}]>
#mesh = #dist.mesh<x = 2>
func.func @main(%a: tensor<4xf32> {dist.sharding = #dist.sharding<#mesh, [{x}]>}) -> tensor<4xf32> {
  // expected-warning @below {{math.atan has no sharding rule, so it runs replicated}}
  %0 = math.atan %a : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

#mesh = #dist.mesh<mb = 2 time>
// expected-error @below {{an argument or a result cannot be sharded over time; use a dist.constraint}}
func.func @main(%a: tensor<4xf32> {dist.sharding = #dist.sharding<#mesh, [{mb}]>}) {
  return
}

// -----

func.func @main(%a: tensor<f32>) -> (tensor<f32> {dist.updates = 0}, tensor<f32> {dist.updates = 0}) {
  // expected-error @below {{two results update argument 0}}
  return %a, %a : tensor<f32>, tensor<f32>
}
