// Pooling and convolution give the same on codes as in float: here exactly,
// since the scales are powers of two.

// RUN: quant-opt %s --qdq-lower-to-linalg | %run_upstream | FileCheck %s
// RUN: quant-opt %s --qdq-convert --qdq-lower-to-linalg | %run_upstream | FileCheck %s

// The maxima round to [1, -1.5, 6], and the weight to [1, 1.75, -2].
// CHECK: [14.75,  -3.625,  19]
// CHECK: [-3.95,  -7.5,  26]

func.func private @printMemrefF32(tensor<*xf32>)

func.func @main() {
  %x = arith.constant dense<[[1.1, -9.0, -7.0, -8.0, 2.0, 50.0]]> : tensor<1x6xf32>
  %xs = arith.constant dense<0.5> : tensor<f32>
  %xz = arith.constant dense<3> : tensor<i32>
  %w = arith.constant dense<[[[1.0, 3.0, -2.1]]]> : tensor<1x1x3xf32>
  %ws = arith.constant dense<0.25> : tensor<f32>
  %bias = arith.constant dense<10.0> : tensor<1xf32>
  %max = aten.call "max_pool1d"(self = %x, kernel_size = [2]) : (tensor<1x6xf32>) -> tensor<1x3xf32>
  %fx = qdq.fake_quant %max, %xs, %xz format(#qdq.int<4, unsigned>) : tensor<1x3xf32>, tensor<f32>
  %fw = qdq.fake_quant %w, %ws format(#qdq.int<4>) : tensor<1x1x3xf32>, tensor<f32>
  %y = aten.call "conv1d"(input = %fx, weight = %fw, bias = %bias, padding = [1])
      : (tensor<1x3xf32>, tensor<1x1x3xf32>, tensor<1xf32>) -> tensor<1x3xf32>
  %any = tensor.cast %y : tensor<1x3xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()

  %mean = aten.call "adaptive_avg_pool1d"(self = %x, output_size = [3]) : (tensor<1x6xf32>) -> tensor<1x3xf32>
  %other = tensor.cast %mean : tensor<1x3xf32> to tensor<*xf32>
  call @printMemrefF32(%other) : (tensor<*xf32>) -> ()
  return
}
