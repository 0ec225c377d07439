// RUN: %{compact-opt} %s --dist-strip | FileCheck %s --match-full-lines
// The sharding and the constraint go.
#mesh = #dist.mesh<dp = 2>
func.func @main(%x: tensor<8xf32> {dist.sharding = #dist.sharding<#mesh, [{dp}]>}) -> tensor<8xf32> {
  %0 = dist.constraint %x to <#mesh, [{}]> : tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK{LITERAL}: module {
// CHECK-NEXT{LITERAL}:   func.func @main(%arg0: tensor<8xf32>) -> tensor<8xf32> {
// CHECK-NEXT{LITERAL}:     return %arg0 : tensor<8xf32>
// CHECK-NEXT{LITERAL}:   }
// CHECK-NEXT{LITERAL}: }
