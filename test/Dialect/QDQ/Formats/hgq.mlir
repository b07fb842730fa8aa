// Fixed point with learned widths.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.hgq<1, 0, 2>)
// SYNTAX: format(#qdq.hgq<1, -3, 2, round = trn>)

// CHECK: output0 {{.*}}: -1 0.5 0.75{{$}}
// CHECK: output1 {{.*}}: 1 1 0{{$}}
// Without bits, an element is pruned.
// CHECK: output2 {{.*}}: 0 0{{$}}
// CHECK: output3 {{.*}}: 0 0{{$}}

//--- model.mlir
func.func @model() -> (tensor<3xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[-0.9, 0.4, 2.0]> : tensor<3xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.hgq<1, 0, 2>) : tensor<3xf32>, tensor<f32>
  %g0 = arith.constant dense<1.0> : tensor<3xf32>
  %d0 = qdq.fake_quant_grad %g0 at %x0, %one format(#qdq.hgq<1, 0, 2>) : tensor<3xf32>, tensor<f32>

  %x1 = arith.constant dense<[-0.9, 0.4]> : tensor<2xf32>
  %y1 = qdq.fake_quant %x1, %one format(#qdq.hgq<1, -3, 2, round = trn>) : tensor<2xf32>, tensor<f32>
  %g1 = arith.constant dense<1.0> : tensor<2xf32>
  %d1 = qdq.fake_quant_grad %g1 at %x1, %one format(#qdq.hgq<1, -3, 2, round = trn>) : tensor<2xf32>, tensor<f32>
  return %y0, %d0, %y1, %d1 : tensor<3xf32>, tensor<3xf32>, tensor<2xf32>, tensor<2xf32>
}

//--- invalid.mlir
// expected-error @+1 {{fixed point has -63 to 63 integer and fraction bits, but got 99}}
#format = #qdq.hgq<1, 99, 1>
