// RUN: dist-opt %s --split-input-file --import-linalg --verify-diagnostics

func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{'math.exp' op needs tensors of static shape, not 'tensor<?xf32>'}}
  %0 = math.exp %x : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

func.func @main(%x: tensor<4xi64>) {
  // expected-error @+1 {{'tensor<4xindex>' is not supported}}
  %0 = arith.index_cast %x : tensor<4xi64> to tensor<4xindex>
  return
}

// -----

func.func @main(%x: tensor<8xf32>, %packed: tensor<4x2xf32>) {
  // expected-error @+1 {{'linalg.pack' op is not supported}}
  %0 = linalg.pack %x inner_dims_pos = [0] inner_tiles = [2] into %packed
      : tensor<8xf32> -> tensor<4x2xf32>
  return
}

// -----

func.func @main(%x: tensor<4xi1>) {
  // expected-error @+1 {{'arith.addi' op is not supported on its types}}
  %0 = arith.addi %x, %x : tensor<4xi1>
  return
}

// -----

func.func private @effect(f32)
func.func @main(%x: tensor<4xf32>) {
  %0 = linalg.map ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) (%in: f32, %out: f32) {
    // expected-error @+1 {{'func.call' op is not supported, on these types, in the body of 'linalg.map'}}
    func.call @effect(%in) : (f32) -> ()
    linalg.yield %in : f32
  }
  return
}

// -----

func.func @main(%x: tensor<i32>) {
  %0 = tensor.extract %x[] : tensor<i32>
  %1 = math.ipowi %0, %0 : i32
  // expected-error @+1 {{'tensor.splat' op needs a scalar from 'math.ipowi', which is not supported on its types}}
  %2 = tensor.splat %1 : tensor<4xi32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>, %scalar: f32) {
  // expected-error @+1 {{'linalg.fill' op needs a scalar that is an argument; pass a tensor of no dims}}
  %0 = linalg.fill ins(%scalar : f32) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @main(%next: tensor<4xi64>, %start: tensor<i64>) {
  // expected-error @+1 {{'linalg.reduce' op looks an element up by its running value, which is not supported}}
  %0 = linalg.reduce ins(%next : tensor<4xi64>) outs(%start : tensor<i64>) dimensions = [0]
  (%in: i64, %at: i64) {
    %1 = arith.index_cast %at : i64 to index
    %2 = tensor.extract %next[%1] : tensor<4xi64>
    linalg.yield %2 : i64
  }
  return
}

// -----

func.func @main(%x: tensor<4xf32>, %y: tensor<4x4xf32>) {
  // expected-error @+1 {{'linalg.generic' op has loops that do not fit operand 0}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i - j)>, affine_map<(i, j) -> (i, j)>],
      iterator_types = ["parallel", "parallel"]} ins(%x : tensor<4xf32>) outs(%y : tensor<4x4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4x4xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  // expected-error @+1 {{'linalg.generic' op divides a negative index, or by a number that is not positive}}
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> ((i - 1) mod 4)>, affine_map<(i) -> (i)>],
      iterator_types = ["parallel"]} ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) {
  ^bb0(%in: f32, %out: f32):
    linalg.yield %in : f32
  } -> tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>, %step: tensor<i64>) {
  %0 = tensor.extract %step[] : tensor<i64>
  %1 = arith.index_cast %0 : i64 to index
  // expected-error @+1 {{'tensor.extract_slice' op needs strides that are constants}}
  %2 = tensor.extract_slice %x[0] [2] [%1] : tensor<4xf32> to tensor<2xf32>
  return
}

// -----

func.func @main(%x: tensor<4xf32>) {
  %zero = arith.constant 0.0 : f32
  // expected-error @+1 {{'tensor.pad' op cannot pad by a negative amount}}
  %0 = tensor.pad %x low[-1] high[0] {
  ^bb0(%i: index):
    tensor.yield %zero : f32
  } : tensor<4xf32> to tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{'arith.constant' op has a resource of 0 bytes, but needs 16}}
  %0 = arith.constant dense_resource<__elided__> : tensor<4xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{'arith.constant' op needs a dense<...> or a dense_resource<...> value}}
  %0 = arith.constant sparse<[[1]], [2.0]> : tensor<4xf32>
  return
}

// -----

func.func @main(%x: tensor<f32>) -> f32 {
  %0 = tensor.extract %x[] : tensor<f32>
  // expected-error @+1 {{'func.return' op is not supported with a scalar operand, of 'f32'}}
  return %0 : f32
}

// -----

func.func @main(%x: tensor<4xf32, "sparse">) {
  // expected-error @+1 {{'math.exp' op is not supported with a result of 'tensor<4xf32, "sparse">'}}
  %0 = math.exp %x : tensor<4xf32, "sparse">
  return
}

// -----

func.func @main(%x: tensor<4xi1>) {
  %0 = nn.for 3 (%x) : (tensor<4xi1>) -> tensor<4xi1> {
  ^body(%a: tensor<4xi1>):
    // expected-error @+1 {{has an assertion, which cannot fail a step from inside a loop or a branch}}
    %1 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
        outs(%a : tensor<4xi1>) {
    ^bb0(%holds: i1):
      cf.assert %holds, "it fails"
      linalg.yield %holds : i1
    } -> tensor<4xi1>
    nn.yield %1 : tensor<4xi1>
  }
  return
}
