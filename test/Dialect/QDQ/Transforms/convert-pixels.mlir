// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=w8a8-dynamic | FileCheck %s --check-prefix=FAKE
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=w8a8-dynamic --qdq-convert \
// RUN:   | FileCheck %s --implicit-check-not=qdq.dequantize

qdq.global @weight : tensor<8x64x1x1xf32>

// FAKE-LABEL: func @pointwise
// FAKE: qdq.fake_quant %arg0, {{.*}} block [1, -1, 1, 1]
// CHECK-LABEL: func @pointwise
// CHECK: ins({{.*}} : tensor<2x6x6x64xi8>, tensor<8x64xi8>, tensor<2x6x6xi32>) outs({{.*}} : tensor<2x6x6x8xi32>)
func.func @pointwise(%x: tensor<2x64x6x6xf32>) -> tensor<2x8x6x6xf32> {
  %w = qdq.load @weight : tensor<8x64x1x1xf32>
  %y = aten.call "conv2d"(input = %x, weight = %w) : (tensor<2x64x6x6xf32>, tensor<8x64x1x1xf32>) -> tensor<2x8x6x6xf32>
  return %y : tensor<2x8x6x6xf32>
}

// FAKE-LABEL: func @strided
// FAKE: qdq.fake_quant %arg0, {{.*}} block [1, -1, -1, -1]
// CHECK-LABEL: func @strided
// CHECK: ins({{.*}} : tensor<2x3x3x64xi8>, tensor<8x64xi8>, tensor<2xi32>)
func.func @strided(%x: tensor<2x64x6x6xf32>) -> tensor<2x8x3x3xf32> {
  %w = qdq.load @weight : tensor<8x64x1x1xf32>
  %y = aten.call "conv2d"(input = %x, weight = %w, stride = [2, 2]) : (tensor<2x64x6x6xf32>, tensor<8x64x1x1xf32>) -> tensor<2x8x3x3xf32>
  return %y : tensor<2x8x3x3xf32>
}
