// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8.toml | FileCheck %s

qdq.global @first : tensor<8x8xf32>
qdq.global @second : tensor<8x8xf32>
qdq.global @third : tensor<8x8xf32>

// CHECK-LABEL: func @main
// CHECK: into @main.linear0.lhs_range
// CHECK: into @main.linear1.lhs_range
func.func @main(%x: tensor<2x8xf32>) -> tensor<2x8xf32> {
  %first = qdq.load @first : tensor<8x8xf32>
  %second = qdq.load @second : tensor<8x8xf32>
  %y = aten.call "linear"(input = %x, weight = %first) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
  %z = aten.call "linear"(input = %y, weight = %second) : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
  return %z : tensor<2x8xf32>
}

// A range goes with its weight, and a weight that is new has a range of its own.
// CHECK-LABEL: func @skips_a_layer
// CHECK: into @main.linear1.lhs_range
// CHECK: into @main.linear2.lhs_range
func.func @skips_a_layer(%x: tensor<1x8xf32>) -> tensor<1x8xf32> attributes {qdq.variant_of = @main} {
  %second = qdq.load @second : tensor<8x8xf32>
  %third = qdq.load @third : tensor<8x8xf32>
  %y = aten.call "linear"(input = %x, weight = %second) : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  %z = aten.call "linear"(input = %y, weight = %third) : (tensor<1x8xf32>, tensor<8x8xf32>) -> tensor<1x8xf32>
  return %z : tensor<1x8xf32>
}
