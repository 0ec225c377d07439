// RUN: %{compact-opt} %s --dist-number-ops --mlir-print-debuginfo | FileCheck %s --match-full-lines
// Each op's location gets its number and its name.
module {
  func.func @main(%x: tensor<4xf32> loc(unknown)) -> tensor<4xf32> {
    %0 = nn.sin %x : tensor<4xf32> loc("model.py":3:0)
    %1 = nn.cos %0 : tensor<4xf32> loc("model.py":4:0)
    return %1 : tensor<4xf32> loc(unknown)
  } loc(unknown)
} loc(unknown)

// CHECK{LITERAL}: #loc = loc(unknown)
// CHECK{LITERAL}: #mesh = #dist.mesh<>
// CHECK{LITERAL}: module attributes {dist.mesh = #mesh} {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<4xf32> loc(unknown)) -> tensor<4xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.sin %arg0 : tensor<4xf32> loc(#loc3)
// CHECK-NEXT{LITERAL}:     %1 = nn.cos %0 : tensor<4xf32> loc(#loc4)
// CHECK-NEXT{LITERAL}:     return %1 : tensor<4xf32> loc(#loc)
// CHECK-NEXT{LITERAL}:   } loc(#loc)
// CHECK-NEXT{LITERAL}: } loc(#loc)
// CHECK{LITERAL}: #loc1 = loc("model.py":3:0)
// CHECK{LITERAL}: #loc2 = loc("model.py":4:0)
// CHECK{LITERAL}: #loc3 = loc(fused<[0, "op 0, nn.sin at model.py:3:0"]>[#loc1])
// CHECK{LITERAL}: #loc4 = loc(fused<[1, "op 1, nn.cos at model.py:4:0"]>[#loc2])
