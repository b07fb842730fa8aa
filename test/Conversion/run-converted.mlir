// An integer contraction gives what its fake-quantized form does, here exactly,
// since the scales are powers of two.

// RUN: quant-opt %s --qdq-lower-to-linalg | %run_upstream | FileCheck %s
// RUN: quant-opt %s --qdq-convert --qdq-lower-to-linalg | %run_upstream | FileCheck %s

// x rounds to [[1, -1.5, 126], [0, 2, 3]], and w to [[1, 2], [-0.25, 4], [31.75, -6]].
// CHECK: [4011.88,   -750]
// CHECK-NEXT: [104.75,   0]

func.func private @printMemrefF32(tensor<*xf32>)

func.func @main() {
  %x = arith.constant dense<[[1.1, -9.0, 500.0], [0.2, 2.0, 3.0]]> : tensor<2x3xf32>
  %xs = arith.constant dense<0.5> : tensor<f32>
  %xz = arith.constant dense<3> : tensor<i32>
  %w = arith.constant dense<[[1.0, 2.0], [-0.3, 3.0], [99.0, -6.0]]> : tensor<3x2xf32>
  %ws = arith.constant dense<[[0.25, 2.0]]> : tensor<1x2xf32>
  %bias = arith.constant dense<10.0> : tensor<2x2xf32>
  %fx = qdq.fake_quant %x, %xs, %xz format(#qdq.int<8, unsigned>) : tensor<2x3xf32>, tensor<f32>
  %fw = qdq.fake_quant %w, %ws format(#qdq.int<8>) block [-1, 1] : tensor<3x2xf32>, tensor<1x2xf32>
  %y = linalg.matmul ins(%fx, %fw : tensor<2x3xf32>, tensor<3x2xf32>) outs(%bias : tensor<2x2xf32>) -> tensor<2x2xf32>
  %any = tensor.cast %y : tensor<2x2xf32> to tensor<*xf32>
  call @printMemrefF32(%any) : (tensor<*xf32>) -> ()
  return
}
