func.func @main(%i: tensor<3xi64> {dist.bound = 3, dist.ignored = 1267650600228229401496703205376 : i128}) {
  return
}
