// RUN: quant-opt %s --split-input-file --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-form-kernels | FileCheck %s

// Bias and activation join the matmul, and both layers share the code.
// CHECK-LABEL: func @two_layers
// CHECK: %[[H:.*]] = qdq_kernel.launch @matmul_0 ins(%arg0,
// CHECK-NEXT: qdq_kernel.launch @matmul_0 ins(%[[H]],
// CHECK-NEXT: return
// CHECK: func private @matmul_0
// CHECK: qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2]
// CHECK: } epilogue {
// CHECK-COUNT-2: qdq_kernel.loops = array<i64: 0, 1>
// CHECK-NOT: func private
func.func @two_layers(%x: tensor<3x8xf32>, %w: tensor<8x8xf32>, %b: tensor<8xf32>) -> tensor<3x8xf32> {
  %0 = aten.call "linear"(input = %x, weight = %w, bias = %b) : (tensor<3x8xf32>, tensor<8x8xf32>, tensor<8xf32>) -> tensor<3x8xf32>
  %1 = aten.call "gelu"(self = %0) : (tensor<3x8xf32>) -> tensor<3x8xf32>
  %2 = aten.call "linear"(input = %1, weight = %w, bias = %b) : (tensor<3x8xf32>, tensor<8x8xf32>, tensor<8xf32>) -> tensor<3x8xf32>
  %3 = aten.call "gelu"(self = %2) : (tensor<3x8xf32>) -> tensor<3x8xf32>
  return %3 : tensor<3x8xf32>
}

// -----

// CHECK-LABEL: func @one_pass_over_the_rows
// CHECK: :3 = qdq_kernel.launch @rows_0
// CHECK-NEXT: return
func.func @one_pass_over_the_rows(%x: tensor<3x8xf32>) -> (tensor<3x8xi8>, tensor<3x1xf32>, tensor<3x1xi32>) {
  %0 = aten.call "layer_norm"(input = %x, normalized_shape = [8]) : (tensor<3x8xf32>) -> tensor<3x8xf32>
  %1 = aten.call "softmax.int"(self = %0, dim = -1) : (tensor<3x8xf32>) -> tensor<3x8xf32>
  %s, %z = qdq.choose_params %1 format(#qdq.int<8>) block [1, -1] : tensor<3x8xf32> -> tensor<3x1xf32>, tensor<3x1xi32>
  %q = qdq.quantize %1, %s, %z format(#qdq.int<8>) block [1, -1] : tensor<3x8xf32>, tensor<3x1xf32> -> tensor<3x8xi8>
  return %q, %s, %z : tensor<3x8xi8>, tensor<3x1xf32>, tensor<3x1xi32>
}

// -----

// An element of the transpose is not ready where its mirror image is computed.
// CHECK-LABEL: func @misaligned_reads_end_a_kernel
// CHECK: qdq_kernel.launch @matmul_0
// CHECK-NEXT: qdq_kernel.launch @elementwise_1
func.func @misaligned_reads_end_a_kernel(%x: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %0 = aten.call "mm"(self = %x, mat2 = %x) : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  %1 = aten.call "t"(self = %0) : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %2 = aten.call "add.Tensor"(self = %0, other = %1) : (tensor<8x8xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return %2 : tensor<8x8xf32>
}

// -----

// CHECK-LABEL: func @attention_has_three_stages
// CHECK: qdq_kernel.launch @attention_0
// CHECK-NEXT: return
// CHECK: qdq_kernel.attention kv_group 1
// CHECK: %[[SCORES:.*]] = qdq_kernel.matmul f32 x f32 batch [0] m [1]
// CHECK: %[[WEIGHTS:.*]] = qdq_kernel.rows
// CHECK: ins(%[[SCORES]]
// CHECK: qdq_kernel.matmul
// CHECK-NEXT: qdq_kernel.yield %[[WEIGHTS]]
func.func @attention_has_three_stages(%q: tensor<2x5x8xf32>, %k: tensor<2x8x7xf32>, %v: tensor<2x7x4xf32>) -> tensor<2x5x4xf32> {
  %0 = aten.call "bmm"(self = %q, mat2 = %k) : (tensor<2x5x8xf32>, tensor<2x8x7xf32>) -> tensor<2x5x7xf32>
  %1 = aten.call "softmax.int"(self = %0, dim = -1) : (tensor<2x5x7xf32>) -> tensor<2x5x7xf32>
  %2 = aten.call "bmm"(self = %1, mat2 = %v) : (tensor<2x5x7xf32>, tensor<2x7x4xf32>) -> tensor<2x5x4xf32>
  return %2 : tensor<2x5x4xf32>
}

// -----

// CHECK-LABEL: func @a_softmax_over_the_queries_needs_all_scores
// CHECK-NOT: qdq_kernel.attention
func.func @a_softmax_over_the_queries_needs_all_scores(%q: tensor<2x5x8xf32>, %k: tensor<2x8x7xf32>, %v: tensor<2x7x4xf32>) -> tensor<2x5x4xf32> {
  %0 = aten.call "bmm"(self = %q, mat2 = %k) : (tensor<2x5x8xf32>, tensor<2x8x7xf32>) -> tensor<2x5x7xf32>
  %1 = aten.call "softmax.int"(self = %0, dim = 1) : (tensor<2x5x7xf32>) -> tensor<2x5x7xf32>
  %2 = aten.call "bmm"(self = %1, mat2 = %v) : (tensor<2x5x7xf32>, tensor<2x7x4xf32>) -> tensor<2x5x4xf32>
  return %2 : tensor<2x5x4xf32>
}
