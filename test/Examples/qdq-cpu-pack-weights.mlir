// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg \
// RUN:   --qdq-cpu-pack-weights | FileCheck %s

// CHECK: linalg.generic {{.*}} tensor<64x32xi8, #qdq_cpu.packed<unsigned = false>>
qdq.global @w : tensor<32x64xi8>

func.func @main(%x: tensor<4x32xi8>, %init: tensor<4x64xi32>) -> tensor<4x64xi32> {
  %w = qdq.load @w : tensor<32x64xi8>
  %y = linalg.matmul ins(%x, %w : tensor<4x32xi8>, tensor<32x64xi8>)
                     outs(%init : tensor<4x64xi32>) -> tensor<4x64xi32>
  return %y : tensor<4x64xi32>
}
