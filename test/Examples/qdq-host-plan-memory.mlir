// RUN: quant-opt %s --qdq-to-cpu-kernels --qdq-host-plan-memory | FileCheck %s

// CHECK: func.func @main() {
// CHECK: qdq_host.service input
// CHECK: qdq_host.service output
// CHECK: qdq_host.service launch @elementwise_0
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
