// DEFINE: %{cast} = --qdq-autocast=dtype=bf16
// DEFINE: %{insert} = --qdq-insert-fake-quant=recipe=w8a8-dynamic
// DEFINE: %{check} = --qdq-widen-quantized --qdq-verify-dtypes | FileCheck %s --implicit-check-not=arith.
// RUN: quant-opt %s %{cast} %{insert} %{check}
// RUN: quant-opt %s %{insert} %{cast} %{check}

// A model's own 16-bit types stay.
// RUN: sed s/f32/bf16/g %s | quant-opt %{insert} -o %t.plain
// RUN: quant-opt %t.plain --qdq-widen-quantized -o %t.same && diff %t.plain %t.same

// CHECK-LABEL: func.func @layers
// CHECK-SAME: -> (tensor<2x4xbf16>, tensor<2x4xbf16>)
// CHECK: arith.truncf %arg3
// CHECK: "linear"({{.*}}bias = %arg2) {{.*}} -> tensor<2x4xf32>
// CHECK: %[[HIDDEN:.*]] = aten.call "gelu"({{.*}} -> tensor<2x4xf32>
// CHECK-DAG: qdq.fake_quant %[[HIDDEN]]
// CHECK-DAG: %[[ROUNDED:.*]] = arith.truncf %[[HIDDEN]]
// CHECK: %[[LAST:.*]] = aten.call "linear"({{.*}} -> tensor<2x4xf32>
// CHECK: arith.truncf %[[LAST]]
// CHECK: "prelu"(self = %[[ROUNDED]]
func.func @layers(%x: tensor<2x4xf32>, %w: tensor<4x4xf32> {qdq.weight = "w"}, %bias: tensor<4xf32>, %slope: tensor<1xf32>)
    -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %0 = aten.call "linear"(input = %x, weight = %w, bias = %bias) : (tensor<2x4xf32>, tensor<4x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  %1 = aten.call "gelu"(self = %0) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  %2 = aten.call "linear"(input = %1, weight = %w) : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  %3 = aten.call "prelu"(self = %1, weight = %slope) : (tensor<2x4xf32>, tensor<1xf32>) -> tensor<2x4xf32>
  return %2, %3 : tensor<2x4xf32>, tensor<2x4xf32>
}
