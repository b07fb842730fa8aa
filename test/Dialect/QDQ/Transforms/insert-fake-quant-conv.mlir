// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8.toml | FileCheck %s
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8-dynamic.toml | FileCheck %s --check-prefix=DYNAMIC

// CHECK-LABEL: func @convolution
// CHECK: %[[W:.*]] = qdq.fake_quant %arg1, %{{.*}} format(#qdq.int<8>) block [1, -1, -1]
// CHECK: %[[POOLED:.*]] = aten.call "max_pool1d"(self = %arg0,
// CHECK: qdq.observe %[[POOLED]] into @convolution.conv.conv0.lhs_range
// CHECK: %[[X:.*]] = qdq.fake_quant %[[POOLED]],
// CHECK: aten.call "conv1d"(input = %[[X]], weight = %[[W]], bias = %arg2)
// DYNAMIC-LABEL: func @convolution
// DYNAMIC: qdq.fake_quant {{.*}} format(#qdq.int<8, unsigned>) block [1, -1, -1]
func.func @convolution(%x: tensor<2x3x8xf32>, %w: tensor<5x3x2xf32> {qdq.weight = "conv.weight"},
                       %bias: tensor<5xf32> {qdq.weight = "conv.bias"}) -> tensor<2x5x3xf32> {
  %p = aten.call "max_pool1d"(self = %x, kernel_size = [2]) : (tensor<2x3x8xf32>) -> tensor<2x3x4xf32>
  %y = aten.call "conv1d"(input = %p, weight = %w, bias = %bias)
      : (tensor<2x3x4xf32>, tensor<5x3x2xf32>, tensor<5xf32>) -> tensor<2x5x3xf32>
  return %y : tensor<2x5x3xf32>
}

// CHECK-LABEL: func @transposed_without_a_batch
// CHECK: qdq.fake_quant %arg1, %{{.*}} block [-1, 1, -1] : tensor<3x5x2xf32>, tensor<1x5x1xf32>
// DYNAMIC-LABEL: func @transposed_without_a_batch
// DYNAMIC: qdq.fake_quant %arg0, {{.*}} block [-1, -1]
func.func @transposed_without_a_batch(%x: tensor<3x4xf32>, %w: tensor<3x5x2xf32> {qdq.weight = "w"}) -> tensor<5x5xf32> {
  %y = aten.call "conv_transpose1d"(input = %x, weight = %w) : (tensor<3x4xf32>, tensor<3x5x2xf32>) -> tensor<5x5xf32>
  return %y : tensor<5x5xf32>
}
