// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8.toml | FileCheck %s --check-prefixes=CHECK,STATIC
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8-dynamic.toml | FileCheck %s --check-prefixes=CHECK,DYNAMIC

// CHECK-LABEL: func @behind_a_relu
// CHECK: %[[X:.*]] = aten.call "relu"
// CHECK: %[[CODES:.*]] = qdq.fake_quant %[[X]],
// STATIC: "add.Tensor"(self = %{{.*}}, other = %[[CODES]])
// DYNAMIC: "add.Tensor"(self = %{{.*}}, other = %[[X]])
func.func @behind_a_relu(%in: tensor<1x4x9xf32>, %w: tensor<4x4x1xf32> {qdq.weight = "w"}) -> tensor<1x4x9xf32> {
  %x = aten.call "relu"(self = %in) : (tensor<1x4x9xf32>) -> tensor<1x4x9xf32>
  %y = aten.call "conv1d"(input = %x, weight = %w) : (tensor<1x4x9xf32>, tensor<4x4x1xf32>) -> tensor<1x4x9xf32>
  %z = aten.call "add.Tensor"(self = %y, other = %x) : (tensor<1x4x9xf32>, tensor<1x4x9xf32>) -> tensor<1x4x9xf32>
  return %z : tensor<1x4x9xf32>
}

// CHECK-LABEL: func @a_plain_stream_stays_in_float
// CHECK: "add.Tensor"(self = %{{.*}}, other = %arg0)
func.func @a_plain_stream_stays_in_float(%x: tensor<1x4x9xf32>, %w: tensor<4x4x1xf32> {qdq.weight = "w"}) -> tensor<1x4x9xf32> {
  %y = aten.call "conv1d"(input = %x, weight = %w) : (tensor<1x4x9xf32>, tensor<4x4x1xf32>) -> tensor<1x4x9xf32>
  %z = aten.call "add.Tensor"(self = %y, other = %x) : (tensor<1x4x9xf32>, tensor<1x4x9xf32>) -> tensor<1x4x9xf32>
  return %z : tensor<1x4x9xf32>
}
