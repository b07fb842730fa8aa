// Lookup-free quantization.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.lfq<3>)
// SYNTAX: format(#qdq.lfq<1, 5.000000e-01

// Zero is negative.
// CHECK: output0 {{.*}}: -1 -1 1{{$}}
// CHECK: output1 {{.*}}: 1 1 1{{$}}
// CHECK: output2 {{.*}}: -0.5 0.5{{$}}

//--- model.mlir
func.func @model() -> (tensor<3xf32>, tensor<3xf32>, tensor<2xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[-2.0, 0.0, 0.1]> : tensor<3xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.lfq<3>) : tensor<3xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<3xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %one format(#qdq.lfq<3>) : tensor<3xf32>, tensor<f32>

  %x1 = arith.constant dense<[-2.0, 9.0]> : tensor<2xf32>
  %y1 = qdq.fake_quant %x1, %one format(#qdq.lfq<1, 0.5>) : tensor<2xf32>, tensor<f32>
  return %y0, %d0, %y1 : tensor<3xf32>, tensor<3xf32>, tensor<2xf32>
}

//--- invalid.mlir
// expected-error @+1 {{an LFQ index has 1 to 62 bits, but got 63}}
#format = #qdq.lfq<63>

// -----

// expected-error @+1 {{LFQ needs a magnitude that is above 0 and finite in f32}}
#format = #qdq.lfq<2, 0.0>
