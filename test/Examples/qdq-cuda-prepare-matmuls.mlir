// RUN: quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices \
// RUN:   --qdq-normalize-linalg --qdq-cuda-assign-devices \
// RUN:   --qdq-cuda-prepare-matmuls | FileCheck %s

// K becomes the last axis of the weight.
// CHECK: linalg.generic {{.*}} ins(%arg0, %{{.*}} : tensor<4x32xi8>, tensor<64x32xi8>)
qdq.global @w : tensor<32x64xi8>

func.func @main(%x: tensor<4x32xi8>, %init: tensor<4x64xi32>) -> tensor<4x64xi32> {
  %w = qdq.load @w : tensor<32x64xi8>
  %y = linalg.matmul ins(%x, %w : tensor<4x32xi8>, tensor<32x64xi8>)
                     outs(%init : tensor<4x64xi32>) -> tensor<4x64xi32>
  return %y : tensor<4x64xi32>
}
