// RUN: %tensors write %t 'input0=F32:[[4,-1],[1,2]]'
// RUN: quant-opt %s --qdq-calibrate=batches=%t | FileCheck %s

// CHECK: @range : tensor<2xf32> = dense<[-1.000000e+00, 4.000000e+00]>
qdq.global mutable @range : tensor<2xf32>

func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  qdq.observe %x into @range : tensor<2x2xf32>
  return %x : tensor<2x2xf32>
}
