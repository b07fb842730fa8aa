// The MX formats and their scales.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.mx<e2m1>)
// SYNTAX: format(#qdq.mx<e4m3>)
// SYNTAX: format(#qdq.mx<int8>)
// SYNTAX: format(#qdq.e8m0)

// The scale is 4, so the greatest value saturates.
// CHECK: output0 {{.*}}: 24 4 -12 0{{$}}
// CHECK: output1 {{.*}}: 1 1 1 1{{$}}
// CHECK: output2 {{.*}}: 1.75 0.5{{$}}
// CHECK: output3 {{.*}}: -3.96875 1{{$}}
// CHECK: output4 {{.*}}: 2 0.25 5.87747175e-39{{$}}

//--- model.mlir
func.func @model() -> (tensor<4xf32>, tensor<4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<3xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[31.0, 5.0, -11.0, 1.0]> : tensor<4xf32>
  %s0 = qdq.choose_params %x0 format(#qdq.mx<e2m1>) symmetric : tensor<4xf32> -> tensor<f32>
  %y0 = qdq.fake_quant %x0, %s0 format(#qdq.mx<e2m1>) : tensor<4xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<4xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %s0 format(#qdq.mx<e2m1>) : tensor<4xf32>, tensor<f32>

  %x1 = arith.constant dense<[1.9, 0.53]> : tensor<2xf32>
  %s1 = qdq.choose_params %x1 format(#qdq.mx<e4m3>) symmetric : tensor<2xf32> -> tensor<f32>
  %y1 = qdq.fake_quant %x1, %s1 format(#qdq.mx<e4m3>) : tensor<2xf32>, tensor<f32>

  %x2 = arith.constant dense<[-3.99, 1.01]> : tensor<2xf32>
  %s2 = qdq.choose_params %x2 format(#qdq.mx<int8>) symmetric : tensor<2xf32> -> tensor<f32>
  %y2 = qdq.fake_quant %x2, %s2 format(#qdq.mx<int8>) : tensor<2xf32>, tensor<f32>

  %x3 = arith.constant dense<[3.0, 0.3, 0.0]> : tensor<3xf32>
  %y3 = qdq.fake_quant %x3, %one format(#qdq.e8m0) : tensor<3xf32>, tensor<f32>
  return %y0, %d0, %y1, %y2, %y3 : tensor<4xf32>, tensor<4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<3xf32>
}

//--- invalid.mlir
// expected-error @+2 {{expected ::mlir::qdq::MXKind to be one of}}
// expected-error @+1 {{failed to parse QDQ_MXFormatAttr parameter 'kind'}}
#format = #qdq.mx<e5m2>
