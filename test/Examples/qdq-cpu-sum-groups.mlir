// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg \
// RUN:   --qdq-cpu-sum-groups | FileCheck %s

// CHECK: #qdq_cpu.packed<unsigned = false, narrow = true>
// CHECK: arith.muli
qdq.global @codes : tensor<5x16xi8>
qdq.global @scales : tensor<5x2xf32>

func.func @main(%q: tensor<3x32xi8>, %scale: tensor<f32>, %zero_point: tensor<i32>) -> tensor<3x5xf32> {
  %bytes = qdq.load @codes : tensor<5x16xi8>
  %scales = qdq.load @scales : tensor<5x2xf32>
  %nibbles = qdq.unpack %bytes format(#qdq.int<4>) axis 1 : tensor<5x16xi8> -> tensor<5x32xi8>
  %w = qdq.dequantize %nibbles, %scales format(#qdq.int<4>) block [1, 16]
      : tensor<5x32xi8>, tensor<5x2xf32> -> tensor<5x32xf32>
  %x = qdq.dequantize %q, %scale, %zero_point format(#qdq.int<8, unsigned>)
      : tensor<3x32xi8>, tensor<f32> -> tensor<3x32xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<3x32xf32>, tensor<5x32xf32>) -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}
