// RUN: quant-opt %s --qdq-to-cpu-kernels --qdq-host-plan-memory \
// RUN:   --qdq-cpu-emit-kernels | FileCheck %s

// CHECK: func.func private @elementwise_0
// CHECK: arith.addf {{.*}} : vector<16xf32>
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
