// RUN: quant-opt %s --qdq-to-cpu-kernels --qdq-host-plan-memory --qdq-cpu-emit-kernels \
// RUN:   --qdq-host-lower-services | FileCheck %s

// CHECK: func.func @main(%arg0: !llvm.ptr) {
// CHECK-NOT: qdq_host.service
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
