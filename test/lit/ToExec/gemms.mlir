// RUN: dist-opt %s --split-input-file --dist-pipeline \
// RUN:   | dist-opt --split-input-file --nn-fuse --nn-to-linalg \
// RUN:   | FileCheck %s --implicit-check-not=exec.launch

// Operands of 16 bits and of f64 go to the GEMM as they are.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       exec.gemm {{.*}} : memref<8x4xbf16>, memref<4x8xbf16, strided<[1, 4]>>, memref<8x8xf32>
// CHECK:       exec.gemm {{.*}} : memref<8x4xf16>, memref<4x8xf16, strided<[1, 4]>>, memref<8x8xf16>
// CHECK:       exec.gemm {{.*}} : memref<8x4xf64>, memref<4x8xf64, strided<[1, 4]>>, memref<8x8xf64>
func.func @main(%a: tensor<8x4xbf16>, %b: tensor<8x4xf16>, %c: tensor<8x4xf64>)
    -> (tensor<8x8xf32>, tensor<8x8xf16>, tensor<8x8xf64>) {
  %0 = nn.matmul "mk,nk->mn" %a, %a : (tensor<8x4xbf16>, tensor<8x4xbf16>) -> tensor<8x8xf32>
  %1 = nn.matmul "mk,nk->mn" %b, %b : (tensor<8x4xf16>, tensor<8x4xf16>) -> tensor<8x8xf16>
  %2 = nn.matmul "mk,nk->mn" %c, %c : (tensor<8x4xf64>, tensor<8x4xf64>) -> tensor<8x8xf64>
  return %0, %1, %2 : tensor<8x8xf32>, tensor<8x8xf16>, tensor<8x8xf64>
}

// -----

// A bias, a GELU and a rounding are the GEMM's epilogue.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       exec.gemm {{.*}} bias %{{.+}} gelu : {{.*}}, memref<16x6xbf16>, memref<6xbf16>
!t = tensor<2x8x6xf32>
func.func @main(%x: tensor<2x8x4xbf16>, %w: tensor<6x4xbf16>, %b: tensor<6xbf16>) -> tensor<2x8x6xbf16> {
  %0 = nn.matmul "bsk,nk->bsn" %x, %w : (tensor<2x8x4xbf16>, tensor<6x4xbf16>) -> !t
  %1 = nn.broadcast %b to [2] : tensor<6xbf16> -> tensor<2x8x6xbf16>
  %2 = nn.convert %1 : tensor<2x8x6xbf16> -> !t
  %3 = nn.add %0, %2 : !t
  %4 = nn.gelu %3 tanh : !t
  %5 = nn.convert %4 : !t -> tensor<2x8x6xbf16>
  return %5 : tensor<2x8x6xbf16>
}

// -----

// A ReLU joins the epilogue only if the program's ReLU turns NaN into 0, as
// cuBLASLt's does.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       exec.gemm %{{[^ ]+}}, %{{[^ ]+}} into %{{[^ ]+}} relu :
// CHECK:       exec.gemm %{{[^ ]+}}, %{{[^ ]+}} into %{{[^ ]+}} :
// CHECK:       exec.launch
!t = tensor<4x4xf32>
func.func @main(%x: !t) -> !t {
  %zero = nn.constant dense<0.0> : !t
  %0 = nn.matmul "mk,kn->mn" %x, %x : (!t, !t) -> !t
  %1 = nn.compare gt %0, %zero : !t
  %2 = nn.select %1, %0, %zero : !t
  %3 = nn.matmul "mk,kn->mn" %2, %x : (!t, !t) -> !t
  %4 = nn.max %3, %zero : !t
  return %4 : !t
}

// -----

// The epilogue ends at a value that something else reads.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       exec.gemm {{.*}} bias %{{[^ ]+}} :
// CHECK:       exec.launch
!t = tensor<4x4xf32>
func.func @main(%x: !t, %b: tensor<4xf32>) -> (!t, !t) {
  %0 = nn.matmul "mk,kn->mn" %x, %x : (!t, !t) -> !t
  %1 = nn.broadcast %b to [1] : tensor<4xf32> -> !t
  %2 = nn.add %1, %0 : !t
  %3 = nn.gelu %2 tanh : !t
  return %2, %3 : !t, !t
}

// -----

// A column is no bias, although it is as long as a row.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       exec.gemm %{{[^ ]+}}, %{{[^ ]+}} into %{{[^ ]+}} :
// CHECK:       exec.launch
!t = tensor<4x4xf32>
func.func @main(%x: !t, %b: tensor<4xf32>) -> !t {
  %0 = nn.matmul "mk,kn->mn" %x, %x : (!t, !t) -> !t
  %1 = nn.broadcast %b to [0] : tensor<4xf32> -> !t
  %2 = nn.add %0, %1 : !t
  return %2 : !t
}

// -----

// A partial product is reduced before its bias is added.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       exec.gemm %{{[^ ]+}}, %{{[^ ]+}} into %{{[^ ]+}} :
// CHECK:       exec.all_reduce
// CHECK:       exec.launch
#mesh = #dist.mesh<x = 2>
!t = tensor<4x4xf32>
func.func @main(%x: !t {dist.sharding = #dist.sharding<#mesh, [{}, {x}]>}, %b: tensor<4xf32>)
    -> (!t {dist.sharding = #dist.sharding<#mesh, [{}, {}]>}) {
  %0 = nn.matmul "mk,nk->mn" %x, %x : (!t, !t) -> !t
  %1 = nn.broadcast %b to [1] : tensor<4xf32> -> !t
  %2 = nn.add %0, %1 : !t
  return %2 : !t
}

// -----

// The rows of a slice do not coalesce, so they are packed. The copy is not transposed.
// CHECK-LABEL: module attributes {dist.mesh
// CHECK:       exec.launch
// CHECK:       exec.gemm {{.*}} : memref<6x14xf32, strided<[1, 6]>>, memref<14x4xf32>, memref<6x4xf32>
func.func @main(%dy: tensor<2x7x6xf32>, %x: tensor<2x8x4xf32>) -> tensor<6x4xf32> {
  %0 = nn.slice %x from [0, 1, 0] by [1, 1, 1] : tensor<2x8x4xf32> -> tensor<2x7x4xf32>
  %1 = nn.matmul "bsn,bsk->nk" %dy, %0 : (tensor<2x7x6xf32>, tensor<2x7x4xf32>) -> tensor<6x4xf32>
  return %1 : tensor<6x4xf32>
}
