// MASE's minifloats.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.minifloat<ieee, 6, 3>)
// SYNTAX: format(#qdq.minifloat<denorm, 6, 3, 3>)

// Rounding never carries into the exponent.
// CHECK: output0 {{.*}}: 1.75 -5 28 0.125{{$}}
// CHECK: output1 {{.*}}: 1 1 1 1{{$}}
// CHECK: output2 {{.*}}: 0.75 3{{$}}

//--- model.mlir
func.func @model() -> (tensor<4xf32>, tensor<4xf32>, tensor<2xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[1.95, -5.2, 100.0, 0.1]> : tensor<4xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.minifloat<ieee, 6, 3>) : tensor<4xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<4xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %one format(#qdq.minifloat<ieee, 6, 3>) : tensor<4xf32>, tensor<f32>

  %x1 = arith.constant dense<[1.0, 3.0]> : tensor<2xf32>
  %y1 = qdq.fake_quant %x1, %one format(#qdq.minifloat<denorm, 6, 3, 3>) : tensor<2xf32>, tensor<f32>
  return %y0, %d0, %y1 : tensor<4xf32>, tensor<4xf32>, tensor<2xf32>
}

//--- invalid.mlir
// expected-error @+1 {{an exponent has 1 to 16 bits, but got 0}}
#format = #qdq.minifloat<ieee, 8, 0>

// -----

// expected-error @+1 {{a minifloat has 0 to 23 mantissa bits, but got -1}}
#format = #qdq.minifloat<ieee, 4, 4>
