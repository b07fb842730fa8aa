// Finite scalar quantization.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.fsq<[8, 5]>)
// SYNTAX: format(#qdq.fsq<[2, 3], symmetric = true>)
// SYNTAX: format(#qdq.fsq<[5], clamps = true>)

// The levels take turns along the last axis.
// CHECK: output0 {{.*}}: -1 -1 0 0.5 0.75 1{{$}}
// CHECK: output1 {{.*}}: 1 0{{$}}
// CHECK: output2 {{.*}}: 1 1{{$}}
// With tanh, 0.8 would give 0.5.
// CHECK: output3 {{.*}}: 1 -0.5{{$}}

//--- model.mlir
func.func @model() -> (tensor<6xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[-9.0, -9.0, 0.0, 0.3, 9.0, 9.0]> : tensor<6xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.fsq<[8, 5]>) : tensor<6xf32>, tensor<f32>

  %x1 = arith.constant dense<[0.0, 0.0]> : tensor<2xf32>
  %y1 = qdq.fake_quant %x1, %one format(#qdq.fsq<[2, 3], symmetric = true>) : tensor<2xf32>, tensor<f32>
  %g1 = arith.constant dense<1.0> : tensor<2xf32>
  %d1 = qdq.fake_quant_grad %g1 at %x1, %one format(#qdq.fsq<[2, 3], symmetric = true>) : tensor<2xf32>, tensor<f32>

  %x2 = arith.constant dense<[0.8, -0.3]> : tensor<2xf32>
  %y2 = qdq.fake_quant %x2, %one format(#qdq.fsq<[5], clamps = true>) : tensor<2xf32>, tensor<f32>
  return %y0, %y1, %d1, %y2 : tensor<6xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
}

//--- invalid.mlir
// expected-error @+1 {{FSQ takes 3 to 1000 levels, or 2 if it is symmetric, but got 2}}
#format = #qdq.fsq<[8, 2]>

// -----

// expected-error @+1 {{FSQ has more than 2^31 codes}}
#format = #qdq.fsq<[1000, 1000, 1000, 3]>
