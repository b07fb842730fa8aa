// MASE's mantissas with a shared exponent.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.block<fp, 3, 8>)
// SYNTAX: format(#qdq.block<int, 3, 8>)

// Only integers reach the negative end.
// CHECK: output0 {{.*}}: -6 4 0{{$}}
// CHECK: output1 {{.*}}: 1 1 1{{$}}
// CHECK: output2 {{.*}}: -8 4 0{{$}}

//--- model.mlir
func.func @model() -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[-8.0, 3.1, 0.9]> : tensor<3xf32>
  %s0 = qdq.choose_params %x0 format(#qdq.block<fp, 3, 8>) symmetric : tensor<3xf32> -> tensor<f32>
  %y0 = qdq.fake_quant %x0, %s0 format(#qdq.block<fp, 3, 8>) : tensor<3xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<3xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %s0 format(#qdq.block<fp, 3, 8>) : tensor<3xf32>, tensor<f32>

  %x1 = arith.constant dense<[-8.0, 3.1, 0.9]> : tensor<3xf32>
  %s1 = qdq.choose_params %x1 format(#qdq.block<int, 3, 8>) symmetric : tensor<3xf32> -> tensor<f32>
  %y1 = qdq.fake_quant %x1, %s1 format(#qdq.block<int, 3, 8>) : tensor<3xf32>, tensor<f32>
  return %y0, %d0, %y1 : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}

//--- invalid.mlir
// expected-error @+1 {{a mantissa has 1 to 32 bits, but got 0}}
#format = #qdq.block<fp, 0, 8>

// -----

// expected-error @+1 {{an exponent has 1 to 16 bits, but got 17}}
#format = #qdq.block<fp, 4, 17>
