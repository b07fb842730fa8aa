// RUN: quant-opt %s --qdq-normalize-linalg --qdq-hoist-constants | FileCheck %s

ml_program.global private @w(#ml_program.extern<tensor<4xf32>>) : tensor<4xf32>

// The exponential moves; the broadcast, which is larger, stays.
// CHECK-LABEL: func @first
// CHECK-NOT: math.exp
// CHECK: %[[E:.*]] = ml_program.global_load @hoisted_0 : tensor<4xf32>
// CHECK: linalg.generic {{.*}} ins(%[[E]] :
func.func @first() -> tensor<9x4xf32> {
  %w = ml_program.global_load @w : tensor<4xf32>
  %0 = linalg.exp ins(%w : tensor<4xf32>) outs(%w : tensor<4xf32>) -> tensor<4xf32>
  %init = tensor.empty() : tensor<9x4xf32>
  %1 = linalg.broadcast ins(%0 : tensor<4xf32>) outs(%init : tensor<9x4xf32>) dimensions = [0]
  return %1 : tensor<9x4xf32>
}

// CHECK-LABEL: func @second
// CHECK: ml_program.global_load @hoisted_0
// CHECK: arith.addf
func.func @second(%x: tensor<4xf32>) -> tensor<4xf32> {
  %w = ml_program.global_load @w : tensor<4xf32>
  %0 = linalg.exp ins(%w : tensor<4xf32>) outs(%w : tensor<4xf32>) -> tensor<4xf32>
  %1 = linalg.add ins(%0, %x : tensor<4xf32>, tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func @qdq_initialize
// CHECK: math.exp
// CHECK-NOT: math.exp
// CHECK: ml_program.global_store @hoisted_0
// CHECK-NEXT: return{{$}}
