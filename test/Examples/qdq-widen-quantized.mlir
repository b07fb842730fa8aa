// RUN: quant-opt %s --qdq-autocast=dtype=bf16 --qdq-insert-fake-quant=recipe=w8a8-dynamic \
// RUN:   --qdq-widen-quantized | FileCheck %s

// The input is quantized as it comes, and not by way of bf16.
// CHECK: qdq.fake_quant {{.*}} : tensor<2x2xf32>
// CHECK: aten.call "linear"{{.*}} -> tensor<2x1xf32>
// CHECK: arith.truncf
qdq.global @fc.weight : tensor<1x2xf32> = dense<[[127.0, -3.2]]> : tensor<1x2xf32>

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x1xf32> {
  %w = qdq.load @fc.weight : tensor<1x2xf32>
  %y = aten.call "linear"(input = %x, weight = %w) {qdq.module = "fc"}
      : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}
