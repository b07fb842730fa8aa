// RUN: quant-opt %s --qdq-lower-to-linalg | FileCheck %s

// CHECK: linalg.generic
// CHECK: arith.divf
// CHECK: math.roundeven
// CHECK: arith.mulf
func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  %scale = arith.constant dense<0.5> : tensor<f32>
  %y = qdq.fake_quant %x, %scale format(#qdq.int<8>) : tensor<4xf32>, tensor<f32>
  return %y : tensor<4xf32>
}
