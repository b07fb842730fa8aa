// RUN: quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices \
// RUN:   --qdq-normalize-linalg --qdq-cuda-assign-devices | FileCheck %s

// CHECK: linalg.generic {{.*}} {qdq_kernel.gpu = #qdq.device<cuda:0>}
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
