// MASE's minifloats and powers of two, with a bias for each block.
// The expected values were worked out from the attributes' descriptions.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.block_minifloat<6, 3, 4>)
// SYNTAX: format(#qdq.block_log<3, 4>)

// The bias is 2, and a normal number has two bits after its leading one.
// CHECK: output0 {{.*}}: -5 3 0.875{{$}}
// The bias is 3 - 1, so the powers go from 1/4 to 2.
// CHECK: output1 {{.*}}: -2 0.5 0.25{{$}}

//--- model.mlir
func.func @model() -> (tensor<3xf32>, tensor<3xf32>) {
  %x0 = arith.constant dense<[-5.2, 3.1, 0.9]> : tensor<3xf32>
  %s0 = qdq.choose_params %x0 format(#qdq.block_minifloat<6, 3, 4>) symmetric : tensor<3xf32> -> tensor<f32>
  %y0 = qdq.fake_quant %x0, %s0 format(#qdq.block_minifloat<6, 3, 4>) : tensor<3xf32>, tensor<f32>

  %x1 = arith.constant dense<[-1.8, 0.5, 0.01]> : tensor<3xf32>
  %s1 = qdq.choose_params %x1 format(#qdq.block_log<3, 4>) symmetric : tensor<3xf32> -> tensor<f32>
  %y1 = qdq.fake_quant %x1, %s1 format(#qdq.block_log<3, 4>) : tensor<3xf32>, tensor<f32>
  return %y0, %y1 : tensor<3xf32>, tensor<3xf32>
}

//--- invalid.mlir
// expected-error @+1 {{a bias has 1 to 16 bits, but got 0}}
#format = #qdq.block_minifloat<8, 4, 0>

// -----

// expected-error @+1 {{a bias has 1 to 16 bits, but got 17}}
#format = #qdq.block_log<4, 17>
