// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8.toml -o %t
// RUN: FileCheck %s < %t
// RUN: quant-opt %t --qdq-insert-fake-quant=recipe=%stated/w8a8.toml | diff - %t
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8-dynamic.toml | FileCheck %s --check-prefix=DYNAMIC --implicit-check-not=qdq.observe

qdq.global @w : tensor<4x8xf32> {qdq.device = #qdq.device<cuda:1>}

// CHECK: qdq.global mutable @shared.q.linear0.lhs_range : tensor<2xf32> = dense<[0x7F800000, 0xFF800000]> : tensor<2xf32> {qdq.device = #qdq.device<cuda:1>}
// CHECK-LABEL: func @shared
// CHECK-NEXT: qdq.observe %arg0 into @shared.q.linear0.lhs_range {qdq.device = #qdq.device<cuda:1>}
// CHECK-NEXT: %[[R:.*]] = qdq.load mutable @shared.q.linear0.lhs_range
// CHECK-NEXT: %[[S:.*]], %[[Z:.*]] = qdq.choose_params %[[R]] format(#qdq.int<8, unsigned>) {
// CHECK-NEXT: %[[X:.*]] = qdq.fake_quant %arg0, %[[S]], %[[Z]] format(#qdq.int<8, unsigned>) {qdq.device = #qdq.device<cuda:1>}
// CHECK-NEXT: %[[FLOAT:.*]] = qdq.load @w
// CHECK-NEXT: %[[WS:.*]] = qdq.choose_params %[[FLOAT]] format(#qdq.int<8>) symmetric block [1, -1] {qdq.device = #qdq.device<cuda:1>}
// CHECK-NEXT: %[[W:.*]] = qdq.fake_quant %[[FLOAT]], %[[WS]] format(#qdq.int<8>) block [1, -1]
// CHECK-NEXT: "linear"(input = %[[X]], weight = %[[W]])
// CHECK-NEXT: "linear"(input = %[[X]], weight = %[[W]], bias = %arg1)
// CHECK-NEXT: "embedding"(weight = %[[W]], indices = %arg2)
// CHECK-NEXT: "relu"(self = %arg0)
// DYNAMIC-LABEL: func @shared
// DYNAMIC-NEXT: qdq.choose_params %arg0 format(#qdq.int<8, unsigned>) block [1, 1, -1]
func.func @shared(%x: tensor<2x3x8xf32> {qdq.device = #qdq.device<cuda:1>}, %b: tensor<4xf32>, %ids: tensor<5xi64>)
    -> (tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<5x8xf32>, tensor<2x3x8xf32>) {
  %w = qdq.load @w : tensor<4x8xf32>
  %0 = aten.call "linear"(input = %x, weight = %w) {qdq.module = "q"} : (tensor<2x3x8xf32>, tensor<4x8xf32>) -> tensor<2x3x4xf32>
  %1 = aten.call "linear"(input = %x, weight = %w, bias = %b) : (tensor<2x3x8xf32>, tensor<4x8xf32>, tensor<4xf32>) -> tensor<2x3x4xf32>
  %2 = aten.call "embedding"(weight = %w, indices = %ids) : (tensor<4x8xf32>, tensor<5xi64>) -> tensor<5x8xf32>
  %3 = aten.call "relu"(self = %x) : (tensor<2x3x8xf32>) -> tensor<2x3x8xf32>
  return %0, %1, %2, %3 : tensor<2x3x4xf32>, tensor<2x3x4xf32>, tensor<5x8xf32>, tensor<2x3x8xf32>
}

// CHECK-LABEL: func @transposed_weight
// CHECK: %[[T:.*]] = aten.call "t"
// CHECK: qdq.fake_quant %[[T]], %{{.*}} format(#qdq.int<8>) block [-1, 1]
func.func @transposed_weight(%x: tensor<2x8xf32>, %b: tensor<4xf32>) -> tensor<2x4xf32> {
  %w = qdq.load @w : tensor<4x8xf32>
  %t = aten.call "t"(self = %w) : (tensor<4x8xf32>) -> tensor<8x4xf32>
  %y = aten.call "addmm"(self = %b, mat1 = %x, mat2 = %t) : (tensor<4xf32>, tensor<2x8xf32>, tensor<8x4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// CHECK-LABEL: func @attention
// CHECK-DAG: %[[Q:.*]] = qdq.fake_quant %arg0,
// CHECK-DAG: %[[V:.*]] = qdq.fake_quant %arg2,
// CHECK-DAG: %[[KT:.*]] = aten.call "transpose.int"(self = %arg1
// CHECK: %[[K:.*]] = qdq.fake_quant %[[KT]],
// CHECK: "matmul"(self = %[[Q]], other = %[[K]]) {qdq.module = "attn"}
// CHECK: "where.ScalarOther"(condition = %arg3,
// CHECK: %[[SOFT:.*]] = aten.call "_safe_softmax"
// CHECK: %[[P:.*]] = qdq.fake_quant %[[SOFT]],
// CHECK: "matmul"(self = %[[P]], other = %[[V]])
func.func @attention(%q: tensor<2x5x4xf32>, %k: tensor<2x7x4xf32>, %v: tensor<2x7x3xf32>, %mask: tensor<5x7xi1>) -> tensor<2x5x3xf32> {
  %y = aten.call "scaled_dot_product_attention"(query = %q, key = %k, value = %v, attn_mask = %mask) {qdq.module = "attn"}
      : (tensor<2x5x4xf32>, tensor<2x7x4xf32>, tensor<2x7x3xf32>, tensor<5x7xi1>) -> tensor<2x5x3xf32>
  return %y : tensor<2x5x3xf32>
}

// CHECK-LABEL: func @variant
// CHECK-NEXT: qdq.observe %arg0 into @shared.q.linear0.lhs_range
func.func @variant(%x: tensor<1x8xf32>) -> tensor<1x4xf32> attributes {qdq.variant_of = @shared} {
  %w = qdq.load @w : tensor<4x8xf32>
  %y = aten.call "linear"(input = %x, weight = %w) {qdq.module = "q"} : (tensor<1x8xf32>, tensor<4x8xf32>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

// CHECK-LABEL: func @integers_and_activation_tables
// CHECK-NOT: qdq.fake_quant
func.func @integers_and_activation_tables(%i: tensor<2x2xi64>, %x: tensor<4x8xf32>) -> (tensor<2x2xi64>, tensor<2x2x8xf32>) {
  %0 = aten.call "mm"(self = %i, mat2 = %i) : (tensor<2x2xi64>, tensor<2x2xi64>) -> tensor<2x2xi64>
  %1 = aten.call "embedding"(weight = %x, indices = %i) : (tensor<4x8xf32>, tensor<2x2xi64>) -> tensor<2x2x8xf32>
  return %0, %1 : tensor<2x2xi64>, tensor<2x2x8xf32>
}

// CHECK-LABEL: func @outer_product
// CHECK-NOT: qdq.fake_quant
func.func @outer_product(%frequencies: tensor<4x1xf32> {qdq.weight = "f"}, %positions: tensor<1x9xf32>) -> tensor<4x9xf32> {
  %0 = aten.call "matmul"(self = %frequencies, other = %positions) : (tensor<4x1xf32>, tensor<1x9xf32>) -> tensor<4x9xf32>
  return %0 : tensor<4x9xf32>
}
