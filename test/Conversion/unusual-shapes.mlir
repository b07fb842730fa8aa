// RUN: quant-opt %s --split-input-file --verify-diagnostics --qdq-absorb-broadcasts --qdq-insert-fake-quant=recipe=w8a8-dynamic \
// RUN:   --qdq-convert --qdq-lower-to-linalg --qdq-normalize-linalg | FileCheck %s

func.func @unranked_factor(%a: tensor<*xf32>, %b: tensor<1x8x6xf32>) -> tensor<1x4x6xf32> {
  %z = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  // expected-error @+1 {{cannot lower 'tosa.matmul': 'tensor<*xf32>' has no rank; state the shapes, or run tosa-infer-shapes first}}
  %y = tosa.matmul %a, %b, %z, %z : (tensor<*xf32>, tensor<1x8x6xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x6xf32>
  return %y : tensor<1x4x6xf32>
}

// -----

func.func @unranked_filter(%x: tensor<2x8x8x3xf32>, %w: tensor<*xf32>, %b: tensor<4xf32>) -> tensor<2x6x6x4xf32> {
  %z = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  // expected-error @+1 {{cannot lower 'tosa.conv2d': 'tensor<*xf32>' has no rank}}
  %y = tosa.conv2d %x, %w, %b, %z, %z {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>}
      : (tensor<2x8x8x3xf32>, tensor<*xf32>, tensor<4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x6x6x4xf32>
  return %y : tensor<2x6x6x4xf32>
}

// -----

// CHECK-LABEL: func @vague_result
// CHECK: arith.addf
func.func @vague_result(%x: tensor<2x4xf32>) -> tensor<?x?xf32> {
  %y = tosa.reduce_sum %x {axis = 1 : i32} : (tensor<2x4xf32>) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}

// -----

// CHECK-LABEL: func @only_the_filter_states_the_channels
// CHECK: cf.assert
func.func @only_the_filter_states_the_channels(%x: tensor<?x?x?x?xf32>, %w: tensor<4x3x3x3xf32> {qdq.name = "w"}, %y: tensor<2x6x6x4xf32>) -> tensor<2x6x6x4xf32> {
  %0 = linalg.conv_2d_nhwc_fhwc ins(%x, %w : tensor<?x?x?x?xf32>, tensor<4x3x3x3xf32>) outs(%y : tensor<2x6x6x4xf32>) -> tensor<2x6x6x4xf32>
  return %0 : tensor<2x6x6x4xf32>
}

// -----

// CHECK-LABEL: func @elements_that_no_lowering_takes
// CHECK-COUNT-2: call @aten.
func.func @elements_that_no_lowering_takes(%x: tensor<1x2x4xi32>, %i: tensor<1x2x4xindex>) -> (tensor<1x2x4xi32>, tensor<1x2x2xindex>) {
  // expected-warning @+1 {{has no lowering}}
  %0 = aten.call "scaled_dot_product_attention"(query = %x, key = %x, value = %x)
      : (tensor<1x2x4xi32>, tensor<1x2x4xi32>, tensor<1x2x4xi32>) -> tensor<1x2x4xi32>
  // expected-warning @+1 {{has no lowering}}
  %1 = aten.call "max_pool1d"(self = %i, kernel_size = [2]) : (tensor<1x2x4xindex>) -> tensor<1x2x2xindex>
  return %0, %1 : tensor<1x2x4xi32>, tensor<1x2x2xindex>
}

// -----

// CHECK-LABEL: func @slice_of_nothing
// CHECK-NEXT: %[[EMPTY:.*]] = tensor.empty() : tensor<0x3xf32>
// CHECK-NEXT: return %[[EMPTY]]
func.func @slice_of_nothing(%x: tensor<0x4xf32>) -> tensor<0x3xf32> {
  %y = aten.call "slice.Tensor"(self = %x, dim = 1, start = 1) : (tensor<0x4xf32>) -> tensor<0x3xf32>
  return %y : tensor<0x3xf32>
}
