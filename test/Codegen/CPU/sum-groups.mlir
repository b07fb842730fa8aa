// RUN: quant-opt %s --split-input-file --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-cpu-sum-groups | FileCheck %s

qdq.global @bytes : tensor<5x16xi8>
qdq.global @scales : tensor<5x2xf32>

// CHECK-LABEL: func @groups
// CHECK: %[[W:.*]] = linalg.generic {{.*}} tensor<5x32xi8, #qdq_cpu.packed<unsigned = false, narrow = true>>
// CHECK: ins(%arg0, %[[W]], %{{.*}} : {{.*}} tensor<1x2x64xf32>)
// CHECK: arith.muli
// CHECK-NEXT: arith.sitofp
func.func @groups(%codes: tensor<3x32xi8>, %s: tensor<f32>, %z: tensor<i32>) -> tensor<3x5xf32> {
  %bytes = qdq.load @bytes : tensor<5x16xi8>
  %scales = qdq.load @scales : tensor<5x2xf32>
  %nibbles = qdq.unpack %bytes format(#qdq.int<4>) axis 1 : tensor<5x16xi8> -> tensor<5x32xi8>
  %w = qdq.dequantize %nibbles, %scales format(#qdq.int<4>) block [1, 16] : tensor<5x32xi8>, tensor<5x2xf32> -> tensor<5x32xf32>
  %x = qdq.dequantize %codes, %s, %z format(#qdq.int<8, unsigned>) : tensor<3x32xi8>, tensor<f32> -> tensor<3x32xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<3x32xf32>, tensor<5x32xf32>) -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}

// -----

qdq.global @codes : tensor<5x32xi8>
qdq.global @scales : tensor<5x2xf32>

// CHECK-LABEL: func @wider_codes_stay_in_float
// CHECK-NOT: qdq_cpu.packed
func.func @wider_codes_stay_in_float(%codes: tensor<3x32xi8>, %s: tensor<f32>) -> tensor<3x5xf32> {
  %wide = qdq.load @codes : tensor<5x32xi8>
  %scales = qdq.load @scales : tensor<5x2xf32>
  %w = qdq.dequantize %wide, %scales format(#qdq.int<8>) block [1, 16] : tensor<5x32xi8>, tensor<5x2xf32> -> tensor<5x32xf32>
  %x = qdq.dequantize %codes, %s format(#qdq.int<8, unsigned>) : tensor<3x32xi8>, tensor<f32> -> tensor<3x32xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<3x32xf32>, tensor<5x32xf32>) -> tensor<3x5xf32>
  return %y : tensor<3x5xf32>
}
