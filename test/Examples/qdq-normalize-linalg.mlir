// RUN: quant-opt %s --qdq-normalize-linalg | FileCheck %s

// CHECK: linalg.generic
// CHECK: arith.addf %{{.*}} : f32
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = linalg.add ins(%x, %x : tensor<8xf32>, tensor<8xf32>) outs(%x : tensor<8xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
