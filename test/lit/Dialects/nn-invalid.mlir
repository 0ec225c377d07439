// RUN: dist-opt %s --split-input-file --verify-diagnostics

func.func @f(%i: tensor<4xi64>) {
  // expected-error @below {{must be ranked tensor of f16, bf16, f32 or f64}}
  %0 = nn.exp %i : tensor<4xi64>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{requires the same shape}}
  %0 = nn.convert %v : tensor<4xf32> -> tensor<8xf16>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs a dense<...> value}}
  %0 = nn.constant sparse<[[0]], [1.0]> : tensor<4xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs ascending dims of a tensor of rank 1, not [1]}}
  %0 = nn.iota along 1 : tensor<4xi64>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{cannot change the number of elements}}
  %0 = nn.reshape %a : tensor<4x8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs a permutation of the input's dims}}
  %0 = nn.transpose %a by [0, 0] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs a result of shape [8, 4], not [4, 8]}}
  %0 = nn.transpose %a by [1, 0] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs ascending dims of a tensor of rank 3, not [1, 0]}}
  %0 = nn.broadcast %a to [1, 0] : tensor<4x8xf32> -> tensor<8x4x2xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs an input of shape [8], not [4]}}
  %0 = nn.broadcast %v to [1] : tensor<4xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs one rank, and a start and a step for each dim}}
  %0 = nn.slice %a from [0] by [1, 1] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{has a step of 0, or reaches outside, on dim 0}}
  %0 = nn.slice %v from [0] by [0] : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{has a step of 0, or reaches outside, on dim 1}}
  %0 = nn.slice %a from [0, 1] by [1, 1] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{has a step of 0, or reaches outside, on dim 0}}
  %0 = nn.slice %v from [0] by [9223372036854775807] : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs a value of type 'f32'}}
  %0 = nn.pad %v from [0] by [1] with (0 : i64) : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{has a step of 0, or reaches outside, on dim 0}}
  %0 = nn.pad %v from [-1] by [1] with (0.0 : f32) : tensor<4xf32> -> tensor<8xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %o: tensor<i64>) {
  // expected-error @below {{reaches outside, on dim 0}}
  %0 = nn.dynamic_slice %v[%o] : (tensor<4xf32>, tensor<i64>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %o: tensor<i64>) {
  // expected-error @below {{needs one rank, and a start and a step for each dim}}
  %0 = nn.update_slice %a[%o] = %a : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<i64>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs ascending dims of a tensor of rank 1, not [1]}}
  %0 = nn.concat %v, %v along 1 : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %k: tensor<3x8xf32>) {
  // expected-error @below {{needs an input of shape [4, 8], not [3, 8]}}
  %0 = nn.concat %a, %k along 1 : (tensor<4x8xf32>, tensor<3x8xf32>) -> tensor<4x16xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs a result of shape [8], not [4]}}
  %0 = nn.concat %v, %v along 0 : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs a spec like "mk,kn->mn"}}
  %0 = nn.matmul "k,k" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{takes no '*'}}
  %0 = nn.matmul "*,k->k" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{has the letters "mk" for a tensor of rank 1}}
  %0 = nn.matmul "mk,k->m" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs 'm' to be a letter that stands once in each of two or three tensors}}
  %0 = nn.matmul "m,k->k" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %v: tensor<4xf32>) {
  // expected-error @below {{has the sizes 8 and 4 for 'k'}}
  %0 = nn.matmul "mk,k->m" %a, %v : (tensor<4x8xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %i: tensor<4xi64>) {
  // expected-error @below {{needs a '*' in the table for each tensor of indices}}
  %0 = nn.gather "**,t->t" %a[%i] : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %i: tensor<4xi64>) {
  // expected-error @below {{needs all of the indices' letters after the '->'}}
  %0 = nn.gather "t*,t->" %a[%i] : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<f32>
  return
}

// -----

func.func @f(%b: tensor<4xi1>, %i: tensor<4xi64>) {
  // expected-error @below {{cannot add elements of i1}}
  %0 = nn.scatter_add "*,t->t" %b[%i] : (tensor<4xi1>, tensor<4xi64>) -> tensor<4xi1>
  return
}

// -----

func.func @f(%b: tensor<4xi1>) {
  // expected-error @below {{cannot add elements of i1; convert them first}}
  %0 = nn.reduce sum %b over [0] : tensor<4xi1> -> tensor<i1>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs ascending dims of a tensor of rank 2, not [1, 1]}}
  %0 = nn.reduce max %a over [1, 1] : tensor<4x8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs a result of shape [8], not [4]}}
  %0 = nn.reduce sum %a over [0] : tensor<4x8xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs ascending dims of a tensor of rank 1, not [-1]}}
  %0 = nn.cumsum %v along -1 : tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs ascending dims of a tensor of rank 1, not [1]}}
  %0 = nn.softmax %v along 1 : tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs a result of shape [], not [4]}}
  %0 = nn.logsumexp %v along 0 : tensor<4xf32> -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs a result of shape [8], not [4]}}
  %0 = nn.argmax %a along 0 : tensor<4x8xf32> -> tensor<4xi64>
  return
}

// -----

func.func @f(%s: tensor<f32>) {
  // expected-error @below {{of a tensor of rank 0}}
  %0 = nn.layer_norm %s epsilon 1.0 : tensor<f32>
  return
}

// -----

func.func @f(%s: tensor<f32>) {
  // expected-error @below {{of a tensor of rank 0}}
  %0 = nn.rms_norm %s epsilon 1.0 : tensor<f32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>, %i: tensor<4xi64>) {
  // expected-error @below {{needs a table of rank 2}}
  %0 = nn.embedding %v[%i] : (tensor<4xf32>, tensor<4xi64>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %i: tensor<4xi64>) {
  // expected-error @below {{needs a result of shape [4, 8], not [4]}}
  %0 = nn.embedding %a[%i] : (tensor<4x8xf32>, tensor<4xi64>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %o: tensor<i64>) {
  // expected-error @below {{needs labels of shape [4], not []}}
  %0 = nn.cross_entropy %a, %o ignore 0 : (tensor<4x8xf32>, tensor<i64>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%s: tensor<f32>, %o: tensor<i64>) {
  // expected-error @below {{of a tensor of rank 0}}
  %0 = nn.cross_entropy %s, %o ignore 0 : (tensor<f32>, tensor<i64>) -> tensor<f32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{from 0 to 1}}
  %0 = nn.dropout %v rate 1.5 stream 0 : tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs operands of one rank, which is at least 2}}
  %0 = nn.attention %v, %v, %v scale 1.0 : (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %m: tensor<4x4xi64>) {
  // expected-error @below {{needs a mask of i1, or of the query's type}}
  %0 = nn.attention %a, %a, %a mask %m scale 1.0 : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x4xi64>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %n: tensor<4x8xi1>) {
  // expected-error @below {{needs a mask of shape [4, 4], not [4, 8]}}
  %0 = nn.attention %a, %a, %a mask %n scale 1.0 : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x8xi1>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %k: tensor<3x8xf32>) {
  // expected-error @below {{needs a key of shape [4, 8], not [3, 8]}}
  %0 = nn.attention %a, %k, %a scale 1.0 : (tensor<4x8xf32>, tensor<3x8xf32>, tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%a: tensor<4x8xf32>, %w: tensor<4x7xf32>) {
  // expected-error @below {{needs a result of shape [4, 7], not [4, 8]}}
  %0 = nn.attention %a, %a, %w scale 1.0 : (tensor<4x8xf32>, tensor<4x8xf32>, tensor<4x7xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%q: tensor<2x4x8xf32>, %v: tensor<3x4x8xf32>) {
  // expected-error @below {{needs a value of shape [2, 4, 8], not [3, 4, 8]}}
  %0 = nn.attention %q, %q, %v scale 1.0 : (tensor<2x4x8xf32>, tensor<2x4x8xf32>, tensor<3x4x8xf32>) -> tensor<2x4x8xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{cannot make elements of 'bf16' of 'f32'}}
  %0 = nn.matmul "k,k->" %v, %v : (tensor<4xf32>, tensor<4xf32>) -> tensor<bf16>
  return
}

// -----

// expected-error @below {{nn.precision must be bf16 or f16}}
module attributes {nn.precision = f64} {}

// -----

// expected-error @below {{nn.clip_norm must be a float above 0}}
module attributes {nn.clip_norm = 0.0} {}

// -----

// expected-error @below {{nn.optimiser is not an attribute for a module}}
module attributes {nn.optimiser = ""} {}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{with an entry for each}}
  %0 = nn.custom_call "f" "a,a->a" (%v) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{has the entry "ab" for a tensor of 1 dims}}
  %0 = nn.custom_call "f" "ab->a" (%v) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{needs 'b' to be a letter of an operand}}
  %0 = nn.custom_call "f" "a->b" (%v) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%v: tensor<4xf32>) {
  // expected-error @below {{has several sizes for 'a'}}
  %0 = nn.custom_call "f" "a->a" (%v) : (tensor<4xf32>) -> tensor<8xf32>
  return
}
