// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=w8a8-dynamic --qdq-convert | FileCheck %s

// The matmul multiplies codes, and sums in i32.
// CHECK: linalg.generic {{.*}} tensor<2x2xi8>, {{.*}}tensor<1x2xi8>) outs(%{{.*}} : tensor<2x1xi32>)
// CHECK-NOT: qdq.fake_quant
qdq.global @fc.weight : tensor<1x2xf32> = dense<[[127.0, -3.2]]> : tensor<1x2xf32>

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x1xf32> {
  %w = qdq.load @fc.weight : tensor<1x2xf32>
  %y = aten.call "linear"(input = %x, weight = %w) {qdq.module = "fc"}
      : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}
