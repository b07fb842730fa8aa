// RUN: quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices \
// RUN:   --qdq-normalize-linalg --qdq-cuda-assign-devices \
// RUN:   --qdq-cuda-raise-flags | FileCheck %s

// CHECK: outs(%{{.*}} : tensor<4xi1>) {{.*}}qdq_kernel.flags
// CHECK: arith.ori
func.func @main(%magnitudes: tensor<4x512xi32>) -> tensor<4xi1> {
  %zero = arith.constant 0 : i32
  %infinity = arith.constant 0x7F800000 : i32
  %empty = tensor.empty() : tensor<4xi32>
  %init = linalg.fill ins(%zero : i32) outs(%empty : tensor<4xi32>) -> tensor<4xi32>
  %most = linalg.reduce { arith.maxsi } ins(%magnitudes : tensor<4x512xi32>) outs(%init : tensor<4xi32>) dimensions = [1]
  %out = tensor.empty() : tensor<4xi1>
  %finite = linalg.map ins(%most : tensor<4xi32>) outs(%out : tensor<4xi1>) (%x: i32, %unused: i1) {
    %below = arith.cmpi slt, %x, %infinity : i32
    linalg.yield %below : i1
  }
  return %finite : tensor<4xi1>
}
