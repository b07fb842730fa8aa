// RUN: quant-opt %s --qdq-absorb-broadcasts | FileCheck %s

// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 : tensor<2x3x8xf32>, tensor<8x4xf32>)
func.func @main(%x: tensor<2x3x8xf32>, %w: tensor<8x4xf32> {qdq.weight = "w"},
                %init: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %empty = tensor.empty() : tensor<2x8x4xf32>
  %copies = linalg.broadcast ins(%w : tensor<8x4xf32>) outs(%empty : tensor<2x8x4xf32>) dimensions = [0]
  %y = linalg.batch_matmul ins(%x, %copies : tensor<2x3x8xf32>, tensor<2x8x4xf32>)
                           outs(%init : tensor<2x3x4xf32>) -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}
