!huge = tensor<9223372036854775807xf32>
func.func @main(%a: !huge) {
  %0 = dist.pack %a, %a : (!huge, !huge) -> tensor<9xf32>
  return
}
