// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-form-kernels | FileCheck %s

// CHECK: qdq_kernel.launch @matmul_0
// CHECK: qdq_kernel.func private @matmul_0
// CHECK: qdq_kernel.matmul si8 x si8 batch [] m [0] n 1 k [2]
qdq.global @w : tensor<32x64xi8>

func.func @main(%x: tensor<4x32xi8>, %init: tensor<4x64xi32>) -> tensor<4x64xi32> {
  %w = qdq.load @w : tensor<32x64xi8>
  %y = linalg.matmul ins(%x, %w : tensor<4x32xi8>, tensor<32x64xi8>)
                     outs(%init : tensor<4x64xi32>) -> tensor<4x64xi32>
  return %y : tensor<4x64xi32>
}
