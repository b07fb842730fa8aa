// MASE's signed powers of two.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.log<4>)

// There is no zero.
// CHECK: output0 {{.*}}: 0.125 -4 2 16{{$}}
// CHECK: output1 {{.*}}: 1 1 1 1{{$}}

//--- model.mlir
func.func @model() -> (tensor<4xf32>, tensor<4xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[0.0, -3.0, 2.7, 99.0]> : tensor<4xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.log<4>) : tensor<4xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<4xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %one format(#qdq.log<4>) : tensor<4xf32>, tensor<f32>
  return %y0, %d0 : tensor<4xf32>, tensor<4xf32>
}

//--- invalid.mlir
// expected-error @+1 {{an exponent has 1 to 16 bits, but got 0}}
#format = #qdq.log<1, 3>
