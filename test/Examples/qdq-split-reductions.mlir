// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg \
// RUN:   --qdq-split-reductions | FileCheck %s

// CHECK: ins(%{{.*}} : tensor<1x56x56x64xf32>) outs(%{{.*}} : tensor<1x56xf32>)
// CHECK: ins(%{{.*}} : tensor<1x56xf32>) outs(%{{.*}} : tensor<1xf32>)
func.func @main(%x: tensor<1x56x56x64xf32>) -> tensor<1xf32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<1xf32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<1xf32>) -> tensor<1xf32>
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<1x56x56x64xf32>) outs(%init : tensor<1xf32>) dimensions = [1, 2, 3]
  return %y : tensor<1xf32>
}
