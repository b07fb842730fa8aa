// Lowerings that take several steps, run by upstream's loops.

// RUN: quant-opt %s --qdq-lower-to-linalg | %run_upstream | FileCheck %s

func.func private @printMemrefF32(tensor<*xf32>)

func.func @print(%x: tensor<10xf32>) {
  %any = tensor.cast %x : tensor<10xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}

func.func @main() {
  %x = arith.constant dense<[3.0, -1.0, 4.0, 1.0, -5.0, 9.0, 2.0, 6.0, 5.0, 3.0]> : tensor<10xf32>

  // CHECK: [3,  2,  6,  7,  2,  11,  13,  19,  24,  27]
  %sums = aten.call "cumsum"(self = %x, dim = 0) : (tensor<10xf32>) -> tensor<10xf32>
  call @print(%sums) : (tensor<10xf32>) -> ()

  // CHECK: [9,  6,  5,  4,  3,  3,  2,  1,  -1,  -5]
  %sorted, %order = aten.call "sort"(self = %x, descending = true)
      : (tensor<10xf32>) -> (tensor<10xf32>, tensor<10xi64>)
  call @print(%sorted) : (tensor<10xf32>) -> ()

  // Sending each back to its place doubles it.
  // CHECK: [6,  -2,  8,  2,  -10,  18,  4,  12,  10,  6]
  %twice = aten.call "scatter_add"(self = %x, dim = 0, index = %order, src = %sorted)
      : (tensor<10xf32>, tensor<10xi64>, tensor<10xf32>) -> tensor<10xf32>
  call @print(%twice) : (tensor<10xf32>) -> ()

  // CHECK: [4,  -1,  3,  -1,  4,  1,  -5,  9,  2,  6]
  %padded = aten.call "pad"(self = %x, pad = [2, -2], mode = "reflect") : (tensor<10xf32>) -> tensor<10xf32>
  call @print(%padded) : (tensor<10xf32>) -> ()

  // As uint8, -1 is 255.
  // CHECK: [3,  255,  4,  1,  251,  9,  2,  6,  5,  3]
  %bytes = aten.call "to.dtype"(self = %x, dtype = ui8) : (tensor<10xf32>) -> tensor<10xui8>
  %wrapped = aten.call "to.dtype"(self = %bytes, dtype = f32) : (tensor<10xui8>) -> tensor<10xf32>
  call @print(%wrapped) : (tensor<10xf32>) -> ()
  return
}
