// MASE's two values.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.binary)
// SYNTAX: format(#qdq.binary<bipolar = true>)

// CHECK: output0 {{.*}}: 0 0 2 2{{$}}
// CHECK: output1 {{.*}}: 1 1 1 1{{$}}
// CHECK: output2 {{.*}}: -1 1{{$}}

//--- model.mlir
func.func @model() -> (tensor<4xf32>, tensor<4xf32>, tensor<2xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[-4.0, 0.0, 1.0, 3.0]> : tensor<4xf32>
  %s0 = qdq.choose_params %x0 format(#qdq.binary) symmetric : tensor<4xf32> -> tensor<f32>
  %y0 = qdq.fake_quant %x0, %s0 format(#qdq.binary) : tensor<4xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<4xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %s0 format(#qdq.binary) : tensor<4xf32>, tensor<f32>

  %x1 = arith.constant dense<[-4.0, 0.0]> : tensor<2xf32>
  %y1 = qdq.fake_quant %x1, %one format(#qdq.binary<bipolar = true>) : tensor<2xf32>, tensor<f32>
  return %y0, %d0, %y1 : tensor<4xf32>, tensor<4xf32>, tensor<2xf32>
}

//--- invalid.mlir
// expected-error @+1 {{duplicate or unknown struct parameter name: stochastic}}
#format = #qdq.binary<stochastic = true>
