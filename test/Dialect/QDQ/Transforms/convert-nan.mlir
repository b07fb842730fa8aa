// RUN: quant-opt %s --qdq-convert | FileCheck %s

// Rows are searched at the input, and again behind the root, which can make NaN.
// CHECK-LABEL: func @chain
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<2x8xf32>) outs(%{{.*}} : tensor<2x1xi32>)
// CHECK-NOT: tensor<2x8xf32>) outs(%{{.*}} : tensor<2x1xi32>)
// CHECK: %[[ROOT:.*]] = aten.call "sqrt"
// CHECK: linalg.generic {{.*}} ins(%[[ROOT]] : tensor<2x8xf32>) outs(%{{.*}} : tensor<2x1xi32>)
// CHECK: qdq.dequantize {{.*}} block [1, -1] : tensor<2x8xi8>, tensor<2x1xf32>
!rows = tensor<2x8xf32>
func.func @chain(%x: !rows, %s: tensor<f32>, %w: tensor<8x8xf32> {qdq.weight = "w"}) -> !rows {
  %0 = qdq.fake_quant %x, %s format(#qdq.int<8>) : !rows, tensor<f32>
  %1 = aten.call "linear"(input = %0, weight = %w) : (!rows, tensor<8x8xf32>) -> !rows
  %gelu = aten.call "gelu"(self = %1) : (!rows) -> !rows
  %2 = aten.call "copy"(self = %1, src = %gelu) : (!rows, !rows) -> !rows
  %3 = qdq.fake_quant %2, %s format(#qdq.int<8>) : !rows, tensor<f32>
  %4 = aten.call "linear"(input = %3, weight = %w) : (!rows, tensor<8x8xf32>) -> !rows
  %5 = aten.call "sqrt"(self = %4) : (!rows) -> !rows
  %6 = qdq.fake_quant %5, %s format(#qdq.int<8>) : !rows, tensor<f32>
  %7 = aten.call "linear"(input = %6, weight = %w) : (!rows, tensor<8x8xf32>) -> !rows
  return %7 : !rows
}

// CHECK-LABEL: func @no_layer_reads_it
// CHECK-NEXT: qdq.fake_quant
func.func @no_layer_reads_it(%x: !rows, %s: tensor<f32>) -> !rows {
  %0 = qdq.fake_quant %x, %s format(#qdq.int<8>) : !rows, tensor<f32>
  return %0 : !rows
}
