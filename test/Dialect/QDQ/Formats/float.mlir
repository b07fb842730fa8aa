// Floats of 8 and 4 bits.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.float<e4m3>)
// SYNTAX: format(#qdq.float<e5m2>)
// SYNTAX: format(#qdq.float<e2m1>)

// Ties go to even, and infinity saturates.
// CHECK: output0 {{.*}}: 16 20 -448 0.001953125 448 nan{{$}}
// CHECK: output1 {{.*}}: 1 1 0 1 0 0{{$}}
// CHECK: output2 {{.*}}: 8 12 57344{{$}}
// The range gives the scale 2.
// CHECK: output3 {{.*}}: 0 2 4 8 -12{{$}}

//--- model.mlir
func.func @model() -> (tensor<6xf32>, tensor<6xf32>, tensor<3xf32>, tensor<5xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[17.0, 19.0, -500.0, 0.001, 0x7F800000, 0x7FC00000]> : tensor<6xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.float<e4m3>) : tensor<6xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<6xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %one format(#qdq.float<e4m3>) : tensor<6xf32>, tensor<f32>

  %x1 = arith.constant dense<[9.0, 11.0, 60000.0]> : tensor<3xf32>
  %y1 = qdq.fake_quant %x1, %one format(#qdq.float<e5m2>) : tensor<3xf32>, tensor<f32>

  %x2 = arith.constant dense<[0.5, 1.5, 5.0, 10.0, -12.0]> : tensor<5xf32>
  %s2 = qdq.choose_params %x2 format(#qdq.float<e2m1>) symmetric : tensor<5xf32> -> tensor<f32>
  %y2 = qdq.fake_quant %x2, %s2 format(#qdq.float<e2m1>) : tensor<5xf32>, tensor<f32>
  return %y0, %d0, %y1, %y2 : tensor<6xf32>, tensor<6xf32>, tensor<3xf32>, tensor<5xf32>
}

//--- invalid.mlir
// expected-error @+2 {{expected ::mlir::qdq::FloatKind to be one of}}
// expected-error @+1 {{failed to parse QDQ_FloatFormatAttr parameter 'kind'}}
#format = #qdq.float<e3m4>
