// The tables of bitsandbytes.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.table<nf4>)
// SYNTAX: format(#qdq.table<fp4>)

// CHECK: output0 {{.*}}: -1 0 0.0795802996 1{{$}}
// CHECK: output1 {{.*}}: 0 1 1 1{{$}}
// The scale is the greatest magnitude.
// CHECK: output2 {{.*}}: 4 1 -2 4{{$}}

//--- model.mlir
func.func @model() -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[-3.0, 0.03, 0.05, 0.9]> : tensor<4xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.table<nf4>) : tensor<4xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<4xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %one format(#qdq.table<nf4>) : tensor<4xf32>, tensor<f32>

  %x1 = arith.constant dense<[4.0, 1.1, -1.9, 3.5]> : tensor<4xf32>
  %s1 = qdq.choose_params %x1 format(#qdq.table<fp4>) symmetric : tensor<4xf32> -> tensor<f32>
  %y1 = qdq.fake_quant %x1, %s1 format(#qdq.table<fp4>) : tensor<4xf32>, tensor<f32>
  return %y0, %d0, %y1 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

//--- invalid.mlir
// expected-error @+2 {{expected ::mlir::qdq::TableKind to be one of}}
// expected-error @+1 {{failed to parse QDQ_TableFormatAttr parameter 'kind'}}
#format = #qdq.table<nf3>
