// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-form-kernels \
// RUN:   --qdq-configure-kernels | FileCheck %s

// CHECK: qdq_kernel.func {{.*}}configs = [#qdq_kernel.cpu_rows<task_elements =
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
