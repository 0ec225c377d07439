func.func @main(%frame: memref<1024xi8>) {
  %0 = exec.view %frame[9223372036854775807] : memref<1024xi8> -> memref<64xf32>
  return
}
