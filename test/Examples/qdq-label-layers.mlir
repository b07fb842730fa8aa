// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=w8a16 --qdq-label-layers | FileCheck %s

// CHECK: qdq.layer = {{.*}} name = "fc.linear0", status = "quantized", weight = "fc.weight", weights = "int8
qdq.global @fc.weight : tensor<1x2xf32> = dense<[[127.0, -3.2]]> : tensor<1x2xf32>

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x1xf32> {
  %w = qdq.load @fc.weight : tensor<1x2xf32>
  %y = aten.call "linear"(input = %x, weight = %w) {qdq.module = "fc"}
      : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}
