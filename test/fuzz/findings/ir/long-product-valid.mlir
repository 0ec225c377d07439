!s = tensor<f32>
func.func @main(%a: tensor<4294967296xf32>, %b: !s) -> !s {
  %0 = "stablehlo.reduce"(%a, %b) <{dimensions = array<i64: 0>}> ({
  ^bb0(%x: !s, %y: !s):
    %r = "stablehlo.multiply"(%x, %y) : (!s, !s) -> !s
    "stablehlo.return"(%r) : (!s) -> ()
  }) : (tensor<4294967296xf32>, !s) -> !s
  return %0 : !s
}
