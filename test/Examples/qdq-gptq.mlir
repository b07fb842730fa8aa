// RUN: %tensors write %t 'input0=F32:[[4,-1],[1,2]]'
// RUN: echo 'weights.rounding = "gptq"' > %t.toml
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%t.toml --qdq-gptq=batches=%t | FileCheck %s

// CHECK: %[[ROUNDED:.*]] = qdq.load @fc.weight.gptq
// CHECK: qdq.fake_quant %[[ROUNDED]]
qdq.global @fc.weight : tensor<1x2xf32> = dense<[[127.0, -3.2]]> : tensor<1x2xf32>

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x1xf32> {
  %w = qdq.load @fc.weight : tensor<1x2xf32>
  %y = aten.call "linear"(input = %x, weight = %w) {qdq.module = "fc"}
      : (tensor<2x2xf32>, tensor<1x2xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}
