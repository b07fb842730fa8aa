// RUN: quant-opt %s --qdq-outline-control-flow | FileCheck %s

// CHECK: qdq_kernel.repeat @main_loop count(
// CHECK: func.func private @main_loop{{.*}} attributes {qdq_kernel.body}
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c5 = arith.constant 5 : index
  %y = scf.for %i = %c0 to %c5 step %c1 iter_args(%now = %x) -> tensor<8xf32> {
    %next = math.sin %now : tensor<8xf32>
    scf.yield %next : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}
