!huge = tensor<9223372036854775807xf32>
func.func @main(%a: !huge) {
  %0 = "nn.concat"(%a, %a) {dim = 0} : (!huge, !huge) -> tensor<9xf32>
  return
}
