// Whichever pass comes first, the weight is quantized from f32, where it lives,
// and only its codes travel.

// DEFINE: %{place} = --qdq-place
// DEFINE: %{cast} = --qdq-autocast=dtype=bf16
// DEFINE: %{insert} = --qdq-insert-fake-quant=recipe=w8a8-dynamic
// DEFINE: %{verify} = --qdq-verify-placement --qdq-verify-dtypes
// DEFINE: %{check} = %{verify} --qdq-convert %{verify} | FileCheck %s --implicit-check-not=aten.call
// RUN: quant-opt %s %{place} %{cast} %{insert} %{check}
// RUN: quant-opt %s %{cast} %{place} %{insert} %{check}
// RUN: quant-opt %s %{insert} %{place} %{cast} %{check}
// RUN: quant-opt %s %{insert} %{cast} %{place} %{check}

// CHECK-LABEL: func.func @layer
// CHECK-SAME: -> (tensor<?x4xbf16> {qdq.device = #qdq.device<cuda:0>})
// CHECK-DAG: qdq.quantize %arg0{{.*}}<cuda:0>
// CHECK-DAG: %[[CODES:.*]] = qdq.quantize %arg1{{.*}}<cpu>
// CHECK-DAG: %[[MOVED:.*]] = qdq.transfer %[[CODES]] : tensor<4x8xi8> to #qdq.device<cuda:0>
// CHECK-NOT: qdq.transfer {{.*}} : tensor<4x8x{{f32|bf16}}>
// CHECK: linalg.generic {{.*}}%[[MOVED]]
func.func @layer(%x: tensor<?x8xf32> {qdq.device = #qdq.device<cuda:0>},
                 %w: tensor<4x8xf32> {qdq.device = #qdq.device<cpu>, qdq.weight = "fc.weight"}, %n: index) -> tensor<?x4xf32> {
  %0 = aten.call "linear"(input = %x, weight = %w) sizes(%n) : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}
