// RUN: quant-opt %s --split-input-file --qdq-to-cpu-kernels | FileCheck %s
// RUN: quant-opt %s --split-input-file --qdq-to-cpu-kernels --remarks-filter=qdq-fusion 2>&1 >/dev/null \
// RUN:   | FileCheck %s --check-prefix=WHY --implicit-check-not=remark:
// RUN: quant-opt %s --split-input-file --qdq-to-cuda-kernels | FileCheck %s --check-prefix=GPU

!x = tensor<3x8xf32>
!w = tensor<8x8xf32>

qdq.global @q : !w
qdq.global @k : !w

// CHECK-LABEL: func @horizontal
// CHECK: :2 = qdq_kernel.launch @[[KERNEL:matmul_[0-9]+]]
// CHECK-NEXT: return
// CHECK: func private @[[KERNEL]]
// CHECK-COUNT-2: qdq_kernel.matmul
// GPU-LABEL: func @horizontal
// GPU: :2 = qdq_kernel.launch @matmul
func.func @horizontal(%x: !x) -> (!x, !x) {
  %q = qdq.load @q : !w
  %k = qdq.load @k : !w
  %0 = aten.call "linear"(input = %x, weight = %q) : (!x, !w) -> !x
  %1 = aten.call "linear"(input = %x, weight = %k) : (!x, !w) -> !x
  return %0, %1 : !x, !x
}

// -----

!x = tensor<3x8xf32>
!w = tensor<8x8xf32>

qdq.global @gate : !w
qdq.global @up : !w

// CHECK-LABEL: func @gated_mlp
// CHECK: %{{[0-9]+}} = qdq_kernel.launch @[[KERNEL:matmul_[0-9]+]]
// CHECK-NEXT: return
// CHECK: func private @[[KERNEL]]
// CHECK: %[[GATE:.*]] = qdq_kernel.matmul
// CHECK: qdq_kernel.matmul
// CHECK: } epilogue {
// CHECK: ins(%[[GATE]], %{{.*}} :
// GPU-LABEL: func @gated_mlp
// GPU: qdq_kernel.launch @matmul
// GPU-NEXT: return
func.func @gated_mlp(%x: !x) -> !x {
  %gate = qdq.load @gate : !w
  %up = qdq.load @up : !w
  %0 = aten.call "linear"(input = %x, weight = %gate) : (!x, !w) -> !x
  %1 = aten.call "silu"(self = %0) : (!x) -> !x
  %2 = aten.call "linear"(input = %x, weight = %up) : (!x, !w) -> !x
  %3 = aten.call "mul.Tensor"(self = %1, other = %2) : (!x, !x) -> !x
  return %3 : !x
}

// -----

!x = tensor<3x8xf32>
!w = tensor<8x8xf32>

qdq.global @gate : !w
qdq.global @up : !w

// CHECK-LABEL: func @the_gate_is_a_result_too
// CHECK-COUNT-2: qdq_kernel.launch @matmul
// WHY: remark: {{.*}}gated-mlp{{.*}}the other layer's result is read elsewhere too
// WHY: remark: {{.*}}horizontal{{.*}}it needs a result that is not ready
func.func @the_gate_is_a_result_too(%x: !x) -> (!x, !x) {
  %gate = qdq.load @gate : !w
  %up = qdq.load @up : !w
  %0 = aten.call "linear"(input = %x, weight = %gate) : (!x, !w) -> !x
  %1 = aten.call "linear"(input = %x, weight = %up) : (!x, !w) -> !x
  %2 = aten.call "mul.Tensor"(self = %0, other = %1) : (!x, !x) -> !x
  return %0, %2 : !x, !x
}

// -----

!q = tensor<2x6x5x8xf32>
!kv = tensor<2x2x7x8xf32>

// WHY: remark: {{.*}}epilogue{{.*}}it is a reduction, or only reductions read it
// CHECK-LABEL: func @grouped_queries
// CHECK: qdq_kernel.launch @attention_0
// CHECK-NEXT: return
// CHECK: qdq_kernel.attention kv_group 3
// GPU-LABEL: func @grouped_queries
// GPU: qdq_kernel.attention kv_group 3
func.func @grouped_queries(%q: !q, %k: !kv, %v: !kv) -> !q {
  %0 = aten.call "scaled_dot_product_attention"(query = %q, key = %k, value = %v, enable_gqa = true) : (!q, !kv, !kv) -> !q
  return %0 : !q
}

// -----

!t = tensor<2x8x8xf32>

// CHECK-LABEL: func @the_weights_are_a_result_too
// CHECK-NOT: qdq_kernel.attention
// WHY: remark: {{.*}}epilogue{{.*}}reduc
// WHY: remark: {{.*}}attention{{.*}}the scores or their softmax are read elsewhere too
func.func @the_weights_are_a_result_too(%q: !t, %k: !t, %v: !t) -> (!t, !t) {
  %0 = aten.call "bmm"(self = %q, mat2 = %k) : (!t, !t) -> !t
  %1 = aten.call "softmax.int"(self = %0, dim = -1) : (!t) -> !t
  %2 = aten.call "bmm"(self = %1, mat2 = %v) : (!t, !t) -> !t
  return %1, %2 : !t, !t
}

// -----

qdq.global @w : tensor<3x3x16x32xf32>

// The windows are never in memory.
// CHECK-LABEL: func @im2col_is_a_producer
// CHECK: qdq_kernel.launch @matmul
// CHECK-NOT: qdq_kernel.launch @matmul
// CHECK: qdq_kernel.matmul f32 x f32 batch [] m [{{.*}}] n {{.}} k [{{., ., .}}]
func.func @im2col_is_a_producer(%x: tensor<1x9x9x16xf32>, %init: tensor<1x7x7x32xf32>) -> tensor<1x7x7x32xf32> {
  %w = qdq.load @w : tensor<3x3x16x32xf32>
  %0 = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<1x9x9x16xf32>, tensor<3x3x16x32xf32>) outs(%init : tensor<1x7x7x32xf32>) -> tensor<1x7x7x32xf32>
  return %0 : tensor<1x7x7x32xf32>
}
