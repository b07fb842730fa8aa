// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg \
// RUN:   --qdq-hoist-constants | FileCheck %s

// CHECK: ml_program.global_load @hoisted_0
// CHECK: func.func @qdq_initialize
// CHECK: math.exp
qdq.global @w : tensor<8xf32>

func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %w = qdq.load @w : tensor<8xf32>
  %gain = math.exp %w : tensor<8xf32>
  %y = arith.mulf %x, %gain : tensor<8xf32>
  return %y : tensor<8xf32>
}
