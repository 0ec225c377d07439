// RUN: dist-opt %s --import-stablehlo --canonicalize --split-input-file --verify-diagnostics | FileCheck %s

// A trigonometric function is one op, which `nn-expand-formulas` decomposes.
// CHECK-LABEL: func.func @main({{.*}}: tensor<4xbf16>
// CHECK-NEXT:  nn.tan {{.*}} : tensor<4xbf16>
func.func @main(%a: tensor<4xbf16>) -> tensor<4xbf16> {
  %0 = "stablehlo.tan"(%a) : (tensor<4xbf16>) -> tensor<4xbf16>
  return %0 : tensor<4xbf16>
}

// -----

// Where the sign does not matter, only the signature keeps it.
// CHECK-LABEL: func.func @main(
// CHECK-SAME:  tensor<4xi32> {dist.unsigned}) -> (tensor<4xi32> {dist.unsigned})
// CHECK-NEXT:  nn.constant dense<-1>
// CHECK-NEXT:  nn.add
// CHECK-NEXT:  return
func.func @main(%a: tensor<4xui32>) -> tensor<4xui32> {
  %most = "stablehlo.constant"() <{value = dense<4294967295> : tensor<4xui32>}> : () -> tensor<4xui32>
  %0 = "stablehlo.add"(%a, %most) : (tensor<4xui32>, tensor<4xui32>) -> tensor<4xui32>
  return %0 : tensor<4xui32>
}

// -----

// An unsigned maximum is still one reduction, between flips of the top bit.
// CHECK-LABEL: func.func @main({{.*}}: tensor<4xi8>
// CHECK:       nn.xor
// CHECK-NEXT:  nn.reduce max
// CHECK-NEXT:  nn.xor
// CHECK-NEXT:  return
func.func @main(%a: tensor<4xui8>) -> tensor<ui8> {
  %zero = "stablehlo.constant"() <{value = dense<0> : tensor<ui8>}> : () -> tensor<ui8>
  %0 = "stablehlo.reduce"(%a, %zero) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: tensor<ui8>, %y: tensor<ui8>):
    %1 = "stablehlo.maximum"(%x, %y) : (tensor<ui8>, tensor<ui8>) -> tensor<ui8>
    "stablehlo.return"(%1) : (tensor<ui8>) -> ()
  }) : (tensor<4xui8>, tensor<ui8>) -> tensor<ui8>
  return %0 : tensor<ui8>
}

// -----

func.func @main(%a: tensor<4xi32>) {
  // expected-error @below {{'chlo.asin' op needs floats of one type}}
  %0 = "chlo.asin"(%a) : (tensor<4xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @main(%a: tensor<4xi1>) {
  // expected-error @below {{'stablehlo.popcnt' op needs integers of one type}}
  %0 = "stablehlo.popcnt"(%a) : (tensor<4xi1>) -> tensor<4xi1>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{needs the shape [4, 2] for its narrower type}}
  %0 = "stablehlo.bitcast_convert"(%a) : (tensor<4xf32>) -> tensor<8xi16>
  return
}

// -----

func.func @main(%a: tensor<i8>) {
  // expected-error @below {{is not supported between i1 and other types}}
  %0 = "stablehlo.bitcast_convert"(%a) : (tensor<i8>) -> tensor<8xi1>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{all of {input, result} have same element width}}
  %0 = nn.bitcast %a : tensor<4xf32> -> tensor<4xi64>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{needs at least 1 exponent bit and 0 mantissa bits}}
  %0 = "stablehlo.reduce_precision"(%a) <{exponent_bits = 0 : i32, mantissa_bits = 3 : i32}> : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%a: tensor<4xf32>) {
  // expected-error @below {{'tensor<4xui4>' is not supported}}
  %0 = "stablehlo.convert"(%a) : (tensor<4xf32>) -> tensor<4xui4>
  return
}

// -----

func.func @main(%a: tensor<4x4xf32>) {
  // expected-error @below {{'stablehlo.custom_call' op calls "lapack_sgetrf_ffi", which is not supported}}
  %0 = "stablehlo.custom_call"(%a) <{call_target_name = "lapack_sgetrf_ffi"}> : (tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @main() {
  // expected-error @below {{'stablehlo.create_token' op is not supported}}
  %0 = "stablehlo.create_token"() : () -> !stablehlo.token
  return
}
