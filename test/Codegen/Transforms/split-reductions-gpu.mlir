// RUN: quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices \
// RUN:   --qdq-normalize-linalg --qdq-cuda-assign-devices \
// RUN:   --qdq-split-reductions | FileCheck %s

// CHECK: linalg.generic {{.*}} ins(%{{.*}} : tensor<[[PARTS:[0-9]+]]x{{[0-9]+}}xf32>) outs(%{{.*}} : tensor<[[PARTS]]xf32>)
// CHECK: linalg.generic {{.*}} ins(%{{.*}} : tensor<[[PARTS]]xf32>) outs(%{{.*}} : tensor<f32>)
func.func @main(%x: tensor<1048576xf32>) -> tensor<f32> {
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : tensor<f32>
  %init = linalg.fill ins(%zero : f32) outs(%empty : tensor<f32>) -> tensor<f32>
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<1048576xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %y : tensor<f32>
}
