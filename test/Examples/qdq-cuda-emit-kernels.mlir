// RUN: quant-opt %s --qdq-to-cuda-kernels --qdq-host-plan-memory \
// RUN:   --qdq-cuda-emit-kernels | FileCheck %s

// CHECK: qdq_host.service launch_grid @elementwise_0_vector
// CHECK: gpu.func @elementwise_0_vector
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
