// {"mesh": {}, "micro_batch_size": 1}
func.func @main(%x: tensor<100000xf32>) -> tensor<100000xf32> {
  return %x : tensor<100000xf32>
}
