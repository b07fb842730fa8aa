// RUN: quant-opt %s --qdq-cuda-choose-devices | FileCheck %s

// CHECK: @main(%arg0: tensor<8xf32> {qdq.device = #qdq.device<cuda:0>})
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
