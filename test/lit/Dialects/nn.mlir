// Every op survives its custom form, and the generic one.
// RUN: dist-opt %s | dist-opt | FileCheck %s
// RUN: dist-opt %s --mlir-print-op-generic | dist-opt | FileCheck %s

!t = tensor<4x8xf32>
!v = tensor<4xf32>
!i = tensor<4xi64>
!b = tensor<4xi1>

// CHECK-LABEL: func.func @elementwise
func.func @elementwise(%a: !v, %i: !i, %b: !b) {
  // CHECK-NEXT: nn.neg %arg1 : tensor<4xi64>
  %0 = nn.neg %i : !i
  // CHECK-NEXT: nn.abs %arg0 : tensor<4xf32>
  %1 = nn.abs %a : !v
  // CHECK-NEXT: nn.floor %arg0 : tensor<4xf32>
  %2 = nn.floor %a : !v
  // CHECK-NEXT: nn.exp %arg0 : tensor<4xf32>
  %3 = nn.exp %a : !v
  // CHECK-NEXT: nn.log %arg0 : tensor<4xf32>
  %4 = nn.log %a : !v
  // CHECK-NEXT: nn.sqrt %arg0 : tensor<4xf32>
  %5 = nn.sqrt %a : !v
  // CHECK-NEXT: nn.rsqrt %arg0 : tensor<4xf32>
  %6 = nn.rsqrt %a : !v
  // CHECK-NEXT: nn.sin %arg0 : tensor<4xf32>
  %7 = nn.sin %a : !v
  // CHECK-NEXT: nn.cos %arg0 : tensor<4xf32>
  %8 = nn.cos %a : !v
  // CHECK-NEXT: nn.tanh %arg0 : tensor<4xf32>
  %9 = nn.tanh %a : !v
  // CHECK-NEXT: nn.erf %arg0 : tensor<4xf32>
  %10 = nn.erf %a : !v
  // CHECK-NEXT: nn.sigmoid %arg0 : tensor<4xf32>
  %11 = nn.sigmoid %a : !v
  // CHECK-NEXT: nn.not %arg2 : tensor<4xi1>
  %12 = nn.not %b : !b
  // CHECK-NEXT: nn.add %arg0, %arg0 {nn.module = "layers.0"} : tensor<4xf32>
  %13 = nn.add %a, %a {nn.module = "layers.0"} : !v
  // CHECK-NEXT: nn.sub %arg0, %arg0 : tensor<4xf32>
  %14 = nn.sub %a, %a : !v
  // CHECK-NEXT: nn.mul %arg0, %arg0 : tensor<4xf32>
  %15 = nn.mul %a, %a : !v
  // CHECK-NEXT: nn.div %arg1, %arg1 : tensor<4xi64>
  %16 = nn.div %i, %i : !i
  // CHECK-NEXT: nn.rem %arg1, %arg1 : tensor<4xi64>
  %17 = nn.rem %i, %i : !i
  // CHECK-NEXT: nn.pow %arg0, %arg0 : tensor<4xf32>
  %18 = nn.pow %a, %a : !v
  // CHECK-NEXT: nn.max %arg2, %arg2 : tensor<4xi1>
  %19 = nn.max %b, %b : !b
  // CHECK-NEXT: nn.min %arg0, %arg0 : tensor<4xf32>
  %20 = nn.min %a, %a : !v
  // CHECK-NEXT: nn.and %arg2, %arg2 : tensor<4xi1>
  %21 = nn.and %b, %b : !b
  // CHECK-NEXT: nn.or %arg1, %arg1 : tensor<4xi64>
  %22 = nn.or %i, %i : !i
  // CHECK-NEXT: nn.xor %arg2, %arg2 : tensor<4xi1>
  %23 = nn.xor %b, %b : !b
  // CHECK-NEXT: nn.hash %arg1, %arg1 : tensor<4xi64>
  %24 = nn.hash %i, %i : !i
  // CHECK-NEXT: nn.compare eq %arg0, %arg0 : tensor<4xf32>
  %25 = nn.compare eq %a, %a : !v
  // CHECK-NEXT: nn.compare ne %arg0, %arg0 : tensor<4xf32>
  %26 = nn.compare ne %a, %a : !v
  // CHECK-NEXT: nn.compare lt %arg0, %arg0 : tensor<4xf32>
  %27 = nn.compare lt %a, %a : !v
  // CHECK-NEXT: nn.compare le %arg1, %arg1 : tensor<4xi64>
  %28 = nn.compare le %i, %i : !i
  // CHECK-NEXT: nn.compare gt %arg1, %arg1 : tensor<4xi64>
  %29 = nn.compare gt %i, %i : !i
  // CHECK-NEXT: nn.compare ge %arg2, %arg2 : tensor<4xi1>
  %30 = nn.compare ge %b, %b : !b
  // CHECK-NEXT: nn.select %arg2, %arg0, %arg0 : tensor<4xf32>
  %31 = nn.select %b, %a, %a : !v
  // CHECK-NEXT: nn.convert %arg0 : tensor<4xf32> -> tensor<4xbf16>
  %32 = nn.convert %a : !v -> tensor<4xbf16>
  // CHECK-NEXT: nn.convert_pieces %arg0 : tensor<4xf32> -> tensor<4xf64>
  %33 = nn.convert_pieces %a : !v -> tensor<4xf64>
  return
}

// CHECK-LABEL: func.func @shapes
func.func @shapes(%a: !t, %v: !v, %start: tensor<i64>) {
  // CHECK-NEXT: nn.constant dense<[1, 2, 3, 4]> : tensor<4xi64>
  %0 = nn.constant dense<[1, 2, 3, 4]> : !i
  // CHECK-NEXT: nn.iota along 0 : tensor<4xi64>
  %1 = nn.iota along 0 : !i
  // CHECK-NEXT: nn.reshape %arg0 : tensor<4x8xf32> -> tensor<32xf32>
  %2 = nn.reshape %a : !t -> tensor<32xf32>
  // CHECK-NEXT: nn.named_size "batch * length - batch" : tensor<i64>
  %size = nn.named_size "batch * (length - 1)" : tensor<i64>
  // CHECK-NEXT: nn.transpose %arg0 by [1, 0] : tensor<4x8xf32> -> tensor<8x4xf32>
  %3 = nn.transpose %a by [1, 0] : !t -> tensor<8x4xf32>
  // CHECK-NEXT: nn.broadcast %arg1 to [0] : tensor<4xf32> -> tensor<4x8xf32>
  %4 = nn.broadcast %v to [0] : !v -> !t
  // CHECK-NEXT: nn.slice %arg0 from [3, 1] by [-1, 2] : tensor<4x8xf32> -> tensor<4x4xf32>
  %5 = nn.slice %a from [3, 1] by [-1, 2] : !t -> tensor<4x4xf32>
  // CHECK-NEXT: nn.dynamic_slice %arg1[%arg2] : (tensor<4xf32>, tensor<i64>) -> tensor<2xf32>
  %6 = nn.dynamic_slice %v[%start] : (!v, tensor<i64>) -> tensor<2xf32>
  // CHECK-NEXT: nn.pad %arg1 from [1] by [2] with (0xFF800000 : f32) : tensor<4xf32> -> tensor<8xf32>
  %7 = nn.pad %v from [1] by [2] with (0xFF800000 : f32) : !v -> tensor<8xf32>
  // CHECK-NEXT: nn.update_slice %arg1[%arg2] = %arg1 : (tensor<4xf32>, tensor<4xf32>, tensor<i64>) -> tensor<4xf32>
  %8 = nn.update_slice %v[%start] = %v : (!v, !v, tensor<i64>) -> !v
  // CHECK-NEXT: nn.concat %arg0, %arg0 along 1 : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x16xf32>
  %9 = nn.concat %a, %a along 1 : (!t, !t) -> tensor<4x16xf32>
  return
}

!ids = tensor<4x2xi64>
!pairs = tensor<8x3xf32>
!stack = tensor<5x8x3xf32>

// CHECK-LABEL: func.func @experts
func.func @experts(%a: !t, %w: !stack, %ids: !ids, %p: !pairs) {
  // CHECK-NEXT: nn.routed_matmul "tk,*kn->pn" %arg0, %arg1 by %arg2
  %0 = nn.routed_matmul "tk,*kn->pn" %a, %w by %ids : (!t, !stack, !ids) -> !pairs
  // CHECK-NEXT: nn.routed_matmul "pn,*kn->tk" %arg3, %arg1 by %arg2
  %1 = nn.routed_matmul "pn,*kn->tk" %p, %w by %ids : (!pairs, !stack, !ids) -> !t
  // CHECK-NEXT: nn.routed_matmul "tk,pn->*kn" %arg0, %arg3 by %arg2
  %2 = nn.routed_matmul "tk,pn->*kn" %a, %p by %ids : (!t, !pairs, !ids) -> !stack
  return
}

// CHECK-LABEL: func.func @contractions
func.func @contractions(%a: !t, %v: !v, %i: !i, %h: tensor<4x3xbf16>) {
  // CHECK-NEXT: nn.matmul "mk,nk->mn" %arg3, %arg3 : (tensor<4x3xbf16>, tensor<4x3xbf16>) -> tensor<4x4xf32>
  %wide = nn.matmul "mk,nk->mn" %h, %h : (tensor<4x3xbf16>, tensor<4x3xbf16>) -> tensor<4x4xf32>
  // CHECK-NEXT: nn.matmul "mk,nk->mn" %arg0, %arg0 : (tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x4xf32>
  %0 = nn.matmul "mk,nk->mn" %a, %a : (!t, !t) -> tensor<4x4xf32>
  // CHECK-NEXT: nn.matmul "k,k->" %arg1, %arg1 : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  %1 = nn.matmul "k,k->" %v, %v : (!v, !v) -> tensor<f32>
  // CHECK-NEXT: nn.reduce sum %arg0 over [0, 1] : tensor<4x8xf32> -> tensor<f32>
  %2 = nn.reduce sum %a over [0, 1] : !t -> tensor<f32>
  // CHECK-NEXT: nn.reduce max %arg0 over [1] : tensor<4x8xf32> -> tensor<4xf32>
  %3 = nn.reduce max %a over [1] : !t -> !v
  // CHECK-NEXT: nn.reduce min %arg0 over [1] : tensor<4x8xf32> -> tensor<4xf32>
  %4 = nn.reduce min %a over [1] : !t -> !v
  // CHECK-NEXT: nn.cumsum %arg0 along 1 : tensor<4x8xf32>
  %5 = nn.cumsum %a along 1 : !t
  // CHECK-NEXT: nn.gather "*h,t->th" %arg0[%arg2] : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<4x8xf32>
  %6 = nn.gather "*h,t->th" %a[%i] : (!t, !i) -> !t
  // CHECK-NEXT: nn.gather "**,t->t" %arg0[%arg2, %arg2] : (tensor<4x8xf32>, tensor<4xi64>, tensor<4xi64>) -> tensor<4xf32>
  %7 = nn.gather "**,t->t" %a[%i, %i] : (!t, !i, !i) -> !v
  // CHECK-NEXT: nn.scatter_add "t*,t->t" %arg1[%arg2] : (tensor<4xf32>, tensor<4xi64>) -> tensor<4x8xf32>
  %8 = nn.scatter_add "t*,t->t" %v[%i] : (!v, !i) -> !t
  return
}

// CHECK-LABEL: func.func @sorts_and_scatters
func.func @sorts_and_scatters(%a: !t, %flags: tensor<4x8xi1>, %v: !v, %i: !i) {
  // CHECK-NEXT: nn.argsort %arg1, %arg0 along 1 : (tensor<4x8xi1>, tensor<4x8xf32>) -> tensor<4x8xi64>
  %0 = nn.argsort %flags, %a along 1 : (tensor<4x8xi1>, !t) -> tensor<4x8xi64>
  // CHECK-NEXT: nn.scatter set "*h,t->th" %arg0[%arg3] with %arg0 : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4xi64>) -> tensor<4x8xf32>
  %1 = nn.scatter set "*h,t->th" %a[%i] with %a : (!t, !t, !i) -> !t
  // CHECK-NEXT: nn.scatter max "*,t->t" %arg2[%arg3] with %arg2
  %2 = nn.scatter max "*,t->t" %v[%i] with %v : (!v, !v, !i) -> !v
  // CHECK-NEXT: nn.scatter mul "t*,t->t" %arg0[%arg3] with %arg2
  %3 = nn.scatter mul "t*,t->t" %a[%i] with %v : (!t, !v, !i) -> !t
  return
}

// CHECK-LABEL: func.func @composites
func.func @composites(%a: !t, %i: !i, %mask: tensor<4x4xi1>) {
  // CHECK-NEXT: nn.stop_gradient %arg0 : tensor<4x8xf32>
  %0 = nn.stop_gradient %a : !t
  // CHECK-NEXT: nn.silu %arg0 : tensor<4x8xf32>
  %1 = nn.silu %a : !t
  // CHECK-NEXT: nn.gelu %arg0 : tensor<4x8xf32>
  %2 = nn.gelu %a : !t
  // CHECK-NEXT: nn.gelu %arg0 tanh : tensor<4x8xf32>
  %3 = nn.gelu %a tanh : !t
  // CHECK-NEXT: nn.softmax %arg0 along 0 : tensor<4x8xf32>
  %4 = nn.softmax %a along 0 : !t
  // CHECK-NEXT: nn.softmax %arg0 along 1 masked : tensor<4x8xf32>
  %5 = nn.softmax %a along 1 masked : !t
  // CHECK-NEXT: nn.logsumexp %arg0 along 1 : tensor<4x8xf32> -> tensor<4xf32>
  %6 = nn.logsumexp %a along 1 : !t -> !v
  // CHECK-NEXT: nn.logsumexp %arg0 along 1 normalizer : tensor<4x8xf32> -> tensor<4xf32>
  %normalizer = nn.logsumexp %a along 1 normalizer : !t -> !v
  // CHECK-NEXT: nn.layer_norm %arg0 epsilon 1.000000e-05 : tensor<4x8xf32>
  %7 = nn.layer_norm %a epsilon 1.000000e-05 : !t
  // CHECK-NEXT: nn.rms_norm %arg0 epsilon 1.000000e-05 : tensor<4x8xf32>
  %8 = nn.rms_norm %a epsilon 1.000000e-05 : !t
  // CHECK-NEXT: nn.embedding %arg0[%arg1] : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<4x8xf32>
  %9 = nn.embedding %a[%i] : (!t, !i) -> !t
  // CHECK-NEXT: nn.embedding %arg0[%arg1] padding 0 : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<4x8xf32>
  %10 = nn.embedding %a[%i] padding 0 : (!t, !i) -> !t
  // CHECK-NEXT: nn.cross_entropy %arg0, %arg1 ignore -100 : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<4xf32>
  %11 = nn.cross_entropy %a, %i ignore -100 : (!t, !i) -> !v
  // CHECK-NEXT: nn.random stream 3 : tensor<4x8xf32>
  %12 = nn.random stream 3 : !t
  // CHECK-NEXT: nn.dropout %arg0 rate 2.500000e-01 stream 4 : tensor<4x8xf32>
  %13 = nn.dropout %a rate 2.500000e-01 stream 4 : !t
  // CHECK-NEXT: nn.attention %arg0, %arg0, %arg0 scale 5.000000e-01 : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  %14 = nn.attention %a, %a, %a scale 5.000000e-01 : (!t, !t, !t) -> !t
  // CHECK-NEXT: nn.attention %arg0, %arg0, %arg0 mask %arg2 scale 5.000000e-01 causal dropout 2.500000e-01 stream 5 : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x4xi1>) -> tensor<4x8xf32>
  %15 = nn.attention %a, %a, %a mask %mask scale 5.000000e-01 causal dropout 2.500000e-01 stream 5 : (!t, !t, !t, tensor<4x4xi1>) -> !t
  // CHECK-NEXT: nn.argmax %arg0 along 1 : tensor<4x8xf32> -> tensor<4xi64>
  %16 = nn.argmax %a along 1 : !t -> !i
  // CHECK-NEXT: nn.custom_call "reverse_and_sum" "r_->r_,_" (%arg0) : (tensor<4x8xf32>) -> (tensor<4x8xf32>, tensor<8xf32>)
  %17:2 = nn.custom_call "reverse_and_sum" "r_->r_,_" (%a) : (!t) -> (!t, tensor<8xf32>)
  return
}

!q = tensor<2x4x4x2xf32>
!k = tensor<2x6x2x2xf32>
!rows = tensor<2x4x4xf32>
!scores = tensor<2x4x4x6xf32>
// CHECK-LABEL: func.func @attention
func.func @attention(%q: !q, %k: !k, %kept: tensor<2x6xi1>, %bias: !scores, %sinks: tensor<2x4xf32>, %lse: !rows) {
  // CHECK-NEXT: nn.attention %arg0, %arg1, %arg1 valid_keys %arg2 sinks %arg4 scale 5.000000e-01 causal least -2 :
  %0:2 = nn.attention %q, %k, %k valid_keys %kept sinks %sinks scale 0.5 causal least -2 : (!q, !k, !k, tensor<2x6xi1>, tensor<2x4xf32>) -> (!q, !rows)
  // CHECK-NEXT: nn.attention_gradient %arg0, %arg1, %arg1 gave %arg0, %arg5 gradient %arg0 scale 5.000000e-01 cap 2.000000e+00 most 1 :
  %1:3 = nn.attention_gradient %q, %k, %k gave %q, %lse gradient %q scale 0.5 cap 2.0 most 1 : (!q, !k, !k, !q, !q, !rows) -> (!q, !k, !k)
  // CHECK-NEXT: nn.attention_gradient {{.*}} bias %arg3 scale 5.000000e-01 also ["bias"] :
  %2:4 = nn.attention_gradient %q, %k, %k gave %q, %lse gradient %q bias %bias scale 0.5 also ["bias"] : (!q, !k, !k, !q, !q, !rows, !scores) -> (!q, !k, !k, !scores)
  return
}
