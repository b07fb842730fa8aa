// RUN: quant-opt %s --qdq-convert | FileCheck %s

// CHECK-LABEL: func @convolution
// CHECK-NOT: qdq.dequantize
// CHECK: tensor.insert_slice {{.*}} into tensor<1x2x6xi8>
// CHECK: outs(%{{.*}} : tensor<1x4x5xi32>)
// CHECK: arith.extui
// CHECK-NEXT: arith.subi
// CHECK-NEXT: arith.extsi
// CHECK-NOT: "conv1d"
func.func @convolution(%x: tensor<1x2x4xf32>, %s: tensor<f32>, %z: tensor<i32>, %w: tensor<5x2x3xf32>,
                       %ws: tensor<5x1x1xf32>) -> tensor<1x5x4xf32> {
  %fx = qdq.fake_quant %x, %s, %z format(#qdq.int<4, unsigned>) : tensor<1x2x4xf32>, tensor<f32>
  %fw = qdq.fake_quant %w, %ws format(#qdq.int<4>) block [1, -1, -1] : tensor<5x2x3xf32>, tensor<5x1x1xf32>
  %y = aten.call "conv1d"(input = %fx, weight = %fw, padding = [1]) : (tensor<1x2x4xf32>, tensor<5x2x3xf32>) -> tensor<1x5x4xf32>
  return %y : tensor<1x5x4xf32>
}

// CHECK-LABEL: func @scales_along_the_sum_stay_in_float
// CHECK: %[[X:.*]] = qdq.dequantize
// CHECK: "conv1d"(input = %[[X]], weight = %[[X]])
func.func @scales_along_the_sum_stay_in_float(%x: tensor<1x2x4xf32>, %s: tensor<1x2x1xf32>) -> tensor<1x1x1xf32> {
  %f = qdq.fake_quant %x, %s format(#qdq.int<8>) block [-1, 1, -1] : tensor<1x2x4xf32>, tensor<1x2x1xf32>
  %y = aten.call "conv1d"(input = %f, weight = %f) : (tensor<1x2x4xf32>, tensor<1x2x4xf32>) -> tensor<1x1x1xf32>
  return %y : tensor<1x1x1xf32>
}

// 128 * 128 * 131072 is 2^31.
// CHECK-LABEL: func @a_sum_that_might_overflow_stays_in_float
// CHECK: "conv1d"
func.func @a_sum_that_might_overflow_stays_in_float(%x: tensor<1x65536x2xf32>, %s: tensor<f32>) -> tensor<1x1x1xf32> {
  %f = qdq.fake_quant %x, %s format(#qdq.int<8>) : tensor<1x65536x2xf32>, tensor<f32>
  %y = aten.call "conv1d"(input = %f, weight = %f) : (tensor<1x65536x2xf32>, tensor<1x65536x2xf32>) -> tensor<1x1x1xf32>
  return %y : tensor<1x1x1xf32>
}

// CHECK-LABEL: func @only_maxima_are_taken_of_codes
// CHECK: qdq.quantize %arg0, {{.*}} -> tensor<1x1x4xi8>
// CHECK: %[[MEAN:.*]] = aten.call "avg_pool1d"(self = %[[Y:.*]], kernel_size
// CHECK: qdq.quantize %[[MEAN]],
// CHECK: qdq.quantize %[[Y]], {{.*}} -> tensor<1x1x4xi8>
// CHECK: arith.maxui
func.func @only_maxima_are_taken_of_codes(%x: tensor<1x1x4xf32>, %s: tensor<f32>, %w: tensor<1x1x1xf32> {qdq.weight = "w"})
    -> (tensor<1x1x2xf32>, tensor<1x1x2xf32>) {
  %fx = qdq.fake_quant %x, %s format(#qdq.int<8, unsigned>) : tensor<1x1x4xf32>, tensor<f32>
  %y = aten.call "conv1d"(input = %fx, weight = %w) : (tensor<1x1x4xf32>, tensor<1x1x1xf32>) -> tensor<1x1x4xf32>
  %mean = aten.call "avg_pool1d"(self = %y, kernel_size = [2]) : (tensor<1x1x4xf32>) -> tensor<1x1x2xf32>
  %fmean = qdq.fake_quant %mean, %s format(#qdq.int<8, unsigned>) : tensor<1x1x2xf32>, tensor<f32>
  %0 = aten.call "conv1d"(input = %fmean, weight = %w) : (tensor<1x1x2xf32>, tensor<1x1x1xf32>) -> tensor<1x1x2xf32>
  %max = aten.call "max_pool1d"(self = %y, kernel_size = [2]) : (tensor<1x1x4xf32>) -> tensor<1x1x2xf32>
  %fmax = qdq.fake_quant %max, %s format(#qdq.int<8, unsigned>) : tensor<1x1x2xf32>, tensor<f32>
  %1 = aten.call "conv1d"(input = %fmax, weight = %w) : (tensor<1x1x2xf32>, tensor<1x1x1xf32>) -> tensor<1x1x2xf32>
  return %0, %1 : tensor<1x1x2xf32>, tensor<1x1x2xf32>
}
