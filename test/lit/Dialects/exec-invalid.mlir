// RUN: dist-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @below {{@f is not an exec.tensor}}
  %0 = exec.address @f : memref<512xi8>
  return
}

// -----

func.func @f() {
  // expected-error @below {{must be buffer of bytes}}
  %0 = exec.alloc : memref<4xf32>
  return
}

// -----

func.func @f(%buffer: memref<512xi8>, %i: i64) {
  // expected-error @below {{needs a ring of whole slots, each a multiple of 256 bytes}}
  %0 = exec.slot %buffer[%i] : memref<512xi8> -> memref<128xi8>
  return
}

// -----

func.func @f(%buffer: memref<512xi8>) {
  // expected-error @below {{must be view with a supported element type and known strides}}
  %0 = exec.view %buffer[0] : memref<512xi8> -> memref<4xf32, strided<[?]>>
  return
}

// -----

func.func @f(%buffer: memref<512xi8>) {
  // expected-error @below {{reaches outside its buffer}}
  %0 = exec.view %buffer[500] : memref<512xi8> -> memref<4xf32>
  return
}

// -----

func.func @f(%buffer: memref<512xi8>) {
  // expected-error @below {{reaches outside its buffer}}
  %0 = exec.view %buffer[8] : memref<512xi8> -> memref<4xf32, strided<[-1]>>
  return
}

// -----

func.func @f(%buffer: memref<512xi8>) {
  // expected-error @below {{is not aligned for its elements}}
  %0 = exec.view %buffer[2] : memref<512xi8> -> memref<4xf32>
  return
}

// -----

func.func @f(%a: memref<4xf32>) {
  // expected-error @below {{@f is not a kernel}}
  exec.launch @f(%a) : memref<4xf32>
  return
}

// -----

func.func @kernel(%i: i64, %a: memref<4xf32>) attributes {exec.kernel} {
  return
}
func.func @f(%a: memref<4xf32>) {
  // expected-error @below {{does not match the arguments of @kernel}}
  exec.launch @kernel(%a) : memref<4xf32>
  return
}

// -----

func.func @kernel(%i: i64, %a: memref<4xf32>) attributes {exec.kernel} {
  return
}
func.func @f(%i: i64, %a: memref<4xf32>) {
  // expected-error @below {{needs its scalars after its other arguments}}
  exec.launch @kernel(%i, %a) : i64, memref<4xf32>
  return
}

// -----

func.func @kernel(%i: i64, %a: memref<4xf32>) attributes {exec.kernel} {
  return
}
func.func @f() {
  // expected-error @below {{@kernel is not a function}}
  exec.call @kernel()
  return
}

// -----

func.func @f(%a: memref<4xf32>) {
  // expected-error @below {{matrices that are not empty}}
  exec.gemm %a, %a into %a : memref<4xf32>, memref<4xf32>, memref<4xf32>
  return
}

// -----

func.func @f(%m: memref<4x4xf32>, %half: memref<4x4xbf16>) {
  // expected-error @below {{cannot multiply 'f32' into 'bf16'}}
  exec.gemm %m, %m into %half : memref<4x4xf32>, memref<4x4xf32>, memref<4x4xbf16>
  return
}

// -----

func.func @f(%m: memref<4x4xf32>, %bias: memref<4xbf16>) {
  // expected-error @below {{needs a bias of 4 x 'f32'}}
  exec.gemm %m, %m into %m bias %bias : memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>, memref<4xbf16>
  return
}

// -----

func.func @f(%m: memref<4x4xf32>) {
  // expected-error @below {{has two activations}}
  exec.gemm %m, %m into %m relu gelu : memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32>
  return
}

// -----

func.func @f(%wide: memref<4x8xf32>, %m: memref<4x4xf32>) {
  // expected-error @below {{has matrices whose sizes or strides do not fit}}
  exec.gemm %wide, %m into %m : memref<4x8xf32>, memref<4x4xf32>, memref<4x4xf32>
  return
}

// -----

func.func @f(%m: memref<4x4xf32>, %turned: memref<4x4xf32, strided<[1, 4]>>) {
  // expected-error @below {{has matrices whose sizes or strides do not fit}}
  exec.gemm %m, %m into %turned : memref<4x4xf32>, memref<4x4xf32>, memref<4x4xf32, strided<[1, 4]>>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: memref<4xf32>, %odd: memref<6xf32>) {
  // expected-error @below {{needs 1 and 1 equal pieces that are not empty}}
  exec.all_reduce %a into %odd sum over <#mesh, {x}> : memref<4xf32>, memref<6xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: memref<4xf32>) {
  // expected-error @below {{needs 4 and 1 equal pieces that are not empty}}
  exec.reduce_scatter %a into %a sum over <#mesh, {x}> : memref<4xf32>, memref<4xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: memref<4xf32>) {
  // expected-error @below {{needs 1 and 4 equal pieces that are not empty}}
  exec.all_gather %a into %a over <#mesh, {x}> : memref<4xf32>, memref<4xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%odd: memref<6xf32>) {
  // expected-error @below {{needs 4 and 4 equal pieces that are not empty}}
  exec.all_to_all %odd into %odd over <#mesh, {x}> : memref<6xf32>, memref<6xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: memref<4xf32>) {
  // expected-error @below {{the sharding has 1 dims, and the tensor 2}}
  exec.exchange %a as <#mesh, [{x}]> into %a as <#mesh, [{x}]> shape [4, 4] using %a : memref<4xf32>, memref<4xf32>, memref<4xf32>
  return
}

// -----

#mesh = #dist.mesh<x = 4>
func.func @f(%a: memref<4xf32>, %odd: memref<6xf32>) {
  // expected-error @below {{needs scratch as large as both shards}}
  exec.exchange %a as <#mesh, [{x}]> into %a as <#mesh, [{x}]> shape [16] using %odd : memref<4xf32>, memref<4xf32>, memref<6xf32>
  return
}

// -----

func.func @f(%m: memref<4x4xf32>) {
  // expected-error @below {{must be contiguous 1-D view}}
  exec.send %m to stage 1 : memref<4x4xf32>
  return
}

// -----

func.func @f() {
  exec.group {
    // expected-error @below {{is not a transfer, so it cannot be in a group}}
    exec.wait event 0
  }
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs a body with one i64 argument}}
  "exec.for"() <{count = 2}> ({
  ^body:
  }) : () -> ()
  return
}

// -----

func.func @f(%buffer: memref<512xi8>) {
  // expected-error @below {{reaches outside its buffer}}
  %0 = exec.view %buffer[9223372036854775807] : memref<512xi8> -> memref<4xf32>
  return
}

// -----

func.func @f(%buffer: memref<512xi8>) {
  // expected-error @below {{within the limit of 2^62 bytes}}
  %0 = exec.view %buffer[0] : memref<512xi8> -> memref<4xf32, strided<[4611686018427387904]>>
  return
}

// -----

func.func @f(%buffer: memref<512xi8>) {
  // expected-error @below {{within the limit of 2^62 bytes}}
  %0 = exec.view %buffer[0] : memref<512xi8> -> memref<4294967296x4294967296xf32, strided<[0, 0]>>
  return
}

// -----

func.func @f() {
  // expected-error @below {{within the limit of 2^62 bytes}}
  %0 = exec.alloc : memref<4611686018427387904xi8>
  return
}

// -----

func.func @f() {
  // expected-error @below {{below the limit of 1024}}
  exec.wait on 1024 event 0
  return
}

// -----

func.func @f() {
  // expected-error @below {{below the limit of 2^20}}
  exec.record event 1048576
  return
}

// -----

func.func @f() {
  // expected-error @below {{has an index past the limit of 2^63}}
  exec.for %i in 4 {
  } {stride = 4611686018427387904}
  return
}

// -----

func.func @f() {
  // expected-error @below {{repeats calls or groups past the limit of 65536 micro-batches}}
  exec.for %i in 65537 {
    exec.call @f()
  }
  return
}

// -----

#mesh = #dist.mesh<x = 4>
// expected-error @below {{needs a supported element type}}
exec.tensor @t : tensor<4xi3> as <#mesh, [{}]> info {dist.name = "t"}

// -----

#mesh = #dist.mesh<x = 4>
// expected-error @below {{within the limit of 24 dims and 2^48 elements}}
exec.tensor @t : tensor<562949953421312xf32> as <#mesh, [{}]> info {dist.name = "t"}

// -----

#mesh = #dist.mesh<x = 4>
// expected-error @below {{the sharding has 1 dims, and the tensor 2}}
exec.tensor @t : tensor<4x4xf32> as <#mesh, [{}]> info {dist.name = "t"}

// -----

#mesh = #dist.mesh<x = 4>
// expected-error @below {{needs a dense value of its own type}}
exec.tensor @t : tensor<4xf32> as <#mesh, [{}]> info {} = dense<1> : tensor<4xi64>

// -----

#mesh = #dist.mesh<x = 4>
// expected-error @below {{needs a value or a dist.name}}
exec.tensor @t : tensor<4xf32> as <#mesh, [{}]> info {}

// -----

#mesh = #dist.mesh<x = 4>
// expected-error @below {{dist.aliases must be a list of strings}}
exec.tensor @t : tensor<4xf32> as <#mesh, [{}]> info {dist.name = "t", dist.aliases = [1]}

// -----

#mesh = #dist.mesh<x = 4>
// expected-error @below {{repeats one value past the limit of 2^24 elements}}
exec.tensor @t : tensor<16777217xf32> as <#mesh, [{}]> info {} = dense<1.0> : tensor<16777217xf32>
