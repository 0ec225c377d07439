// RUN: %{compact-opt} %s --import-linalg | FileCheck %s --match-full-lines
// The sum starts from nothing, and its initial value is added once, afterwards.
func.func @main(%x: tensor<8x4xf32>, %start: tensor<8xf32>) -> tensor<8xf32> {
  %0 = linalg.reduce {arith.addf} ins(%x : tensor<8x4xf32>) outs(%start : tensor<8xf32>) dimensions = [1]
  return %0 : tensor<8xf32>
}

// CHECK{LITERAL}: #map = affine_map<(d0, d1) -> (d0, d1)>
// CHECK{LITERAL}: #map1 = affine_map<(d0, d1) -> (d0)>
// CHECK{LITERAL}: module {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8x4xf32>, %arg1: tensor<8xf32>) -> tensor<8xf32> {
// CHECK-NEXT{LITERAL}:     %0 = nn.constant dense<0.000000e+00> : tensor<8xf32>
// CHECK-NEXT{LITERAL}:     %1 = linalg.generic {indexing_maps = [#map, #map1], iterator_types = ["parallel", "reduction"]} ins(%arg0 : tensor<8x4xf32>) outs(%0 : tensor<8xf32>) attrs =  {blank_outs} {
// CHECK-NEXT{LITERAL}:     ^bb0(%in: f32, %out: f32):
// CHECK-NEXT{LITERAL}:       %3 = arith.addf %out, %in : f32
// CHECK-NEXT{LITERAL}:       linalg.yield %3 : f32
// CHECK-NEXT{LITERAL}:     } -> tensor<8xf32>
// CHECK-NEXT{LITERAL}:     %2 = nn.add %1, %arg1 : tensor<8xf32>
// CHECK-NEXT{LITERAL}:     return %2 : tensor<8xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
