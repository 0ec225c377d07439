// A contraction of linalg gets an inferred style and 16-bit operands, and is still one matmul.
// RUN: rm -rf %t && split-file %s %t && cd %t
// RUN: dist-opt model.mlir --dist-pipeline=plan=plan.json | FileCheck %s

// CHECK: parallelize_plan = {up = "colwise", down = "rowwise"}
// CHECK: nn.matmul {{.*}} : (tensor<8x16xbf16>, tensor<16x32xbf16>) -> tensor<8x32xf32>
// CHECK: nn.matmul {{.*}} : (tensor<8x32xbf16>, tensor<32x16xbf16>) -> tensor<8x16xf32>
// CHECK: dist.all_reduce

//--- model.mlir
func.func @main(%x: tensor<8x16xf32> {dist.name = "x"},
                %up: tensor<16x64xf32> {dist.name = "up", dist.role = "parameter"},
                %down: tensor<64x16xf32> {dist.name = "down", dist.role = "parameter"}) -> tensor<8x16xf32> {
  %wide = arith.constant dense<0.0> : tensor<8x64xf32>
  %narrow = arith.constant dense<0.0> : tensor<8x16xf32>
  %0 = linalg.matmul ins(%x, %up : tensor<8x16xf32>, tensor<16x64xf32>) outs(%wide : tensor<8x64xf32>) -> tensor<8x64xf32>
  %1 = math.tanh %0 : tensor<8x64xf32>
  %2 = linalg.matmul ins(%1, %down : tensor<8x64xf32>, tensor<64x16xf32>) outs(%narrow : tensor<8x16xf32>) -> tensor<8x16xf32>
  return %2 : tensor<8x16xf32>
}

//--- plan.json
{"mesh": {"mp": 2}, "precision": "bf16"}
