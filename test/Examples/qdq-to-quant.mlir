// RUN: quant-opt %s --qdq-to-quant | FileCheck %s

// CHECK: quant.qcast %arg0 : tensor<4xf32> to tensor<4x!quant.uniform<i8:f32, 5.000000e-01>>
// CHECK: quant.dcast
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %scale = arith.constant dense<0.5> : tensor<f32>
  %y = qdq.fake_quant %x, %scale format(#qdq.int<8>) : tensor<4xf32>, tensor<f32>
  return %y : tensor<4xf32>
}
