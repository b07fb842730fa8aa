// RUN: quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices \
// RUN:   --qdq-normalize-linalg --qdq-cuda-assign-devices \
// RUN:   --qdq-cuda-shuffle-butterflies | FileCheck %s

// CHECK-NOT: tensor.extract
// CHECK: qdq_kernel.exchange %{{.*}} by 1 : f32
// CHECK-NOT: tensor.extract
func.func @main(%x: tensor<3x8xf32>) -> tensor<3x8xf32> {
  %y = qdq.rotate %x axis 1 size 4 : tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}
