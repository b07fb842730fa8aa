// Fixed point.
// The expected values were worked out from the attribute's description.

// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/model.mlir --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-opt %t/invalid.mlir --split-input-file --verify-diagnostics

// SYNTAX: format(#qdq.fixed<1, 1, 1, round = trn>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, round = rnd_conv>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, round = trn_zero>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, round = rnd_zero>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, round = rnd_min_inf>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, round = rnd_inf>)
// SYNTAX: format(#qdq.fixed<1, 1, 1>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, overflow = sat_sym, straight = true>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, overflow = wrap>)
// SYNTAX: format(#qdq.fixed<1, 1, 1, overflow = wrap_sm>)

// CHECK-DAG: output0 {{.*}}: -1.5 -1 0 0.5{{$}}
// CHECK-DAG: output1 {{.*}}: -1 -1 0 1{{$}}
// CHECK-DAG: output2 {{.*}}: -1 -0.5 0 0.5{{$}}
// CHECK-DAG: output3 {{.*}}: -1 -0.5 0 0.5{{$}}
// CHECK-DAG: output4 {{.*}}: -1.5 -1 0 0.5{{$}}
// CHECK-DAG: output5 {{.*}}: -1.5 -1 0.5 1{{$}}
// CHECK-DAG: output6 {{.*}}: -2 -2 -1 0.5 1.5 1.5 nan{{$}}
// CHECK-DAG: output7 {{.*}}: 0 1 1 1 1 0 0{{$}}
// CHECK-DAG: output8 {{.*}}: -1.5 1.5{{$}}
// CHECK-DAG: output9 {{.*}}: 1 1{{$}}
// CHECK-DAG: output10 {{.*}}: 1.5 -2 1{{$}}
// CHECK-DAG: output11 {{.*}}: 1 1 1{{$}}
// CHECK-DAG: output12 {{.*}}: 1.5 1.5 0.5{{$}}
// CHECK-DAG: output13 {{.*}}: 1 -1 -1{{$}}

//--- model.mlir
func.func @model() -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<7xf32>, tensor<7xf32>, tensor<2xf32>, tensor<2xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %one = arith.constant dense<1.0> : tensor<f32>

  %x0 = arith.constant dense<[-1.25, -0.75, 0.25, 0.75]> : tensor<4xf32>
  %y0 = qdq.fake_quant %x0, %one format(#qdq.fixed<1, 1, 1, round = trn>) : tensor<4xf32>, tensor<f32>

  %x1 = arith.constant dense<[-1.25, -0.75, 0.25, 0.75]> : tensor<4xf32>
  %y1 = qdq.fake_quant %x1, %one format(#qdq.fixed<1, 1, 1, round = rnd_conv>) : tensor<4xf32>, tensor<f32>

  %x2 = arith.constant dense<[-1.25, -0.75, 0.25, 0.75]> : tensor<4xf32>
  %y2 = qdq.fake_quant %x2, %one format(#qdq.fixed<1, 1, 1, round = trn_zero>) : tensor<4xf32>, tensor<f32>

  %x3 = arith.constant dense<[-1.25, -0.75, 0.25, 0.75]> : tensor<4xf32>
  %y3 = qdq.fake_quant %x3, %one format(#qdq.fixed<1, 1, 1, round = rnd_zero>) : tensor<4xf32>, tensor<f32>

  %x4 = arith.constant dense<[-1.25, -0.75, 0.25, 0.75]> : tensor<4xf32>
  %y4 = qdq.fake_quant %x4, %one format(#qdq.fixed<1, 1, 1, round = rnd_min_inf>) : tensor<4xf32>, tensor<f32>

  %x5 = arith.constant dense<[-1.25, -0.75, 0.25, 0.75]> : tensor<4xf32>
  %y5 = qdq.fake_quant %x5, %one format(#qdq.fixed<1, 1, 1, round = rnd_inf>) : tensor<4xf32>, tensor<f32>

  %x6 = arith.constant dense<[-3.0, -2.0, -1.25, 0.25, 1.5, 1.6, 0x7FC00000]> : tensor<7xf32>
  %y6 = qdq.fake_quant %x6, %one format(#qdq.fixed<1, 1, 1>) : tensor<7xf32>, tensor<f32>
  %g6 = arith.constant dense<1.0> : tensor<7xf32>
  %d6 = qdq.fake_quant_grad %g6 at %x6, %one format(#qdq.fixed<1, 1, 1>) : tensor<7xf32>, tensor<f32>

  %x7 = arith.constant dense<[-3.0, 3.0]> : tensor<2xf32>
  %y7 = qdq.fake_quant %x7, %one format(#qdq.fixed<1, 1, 1, overflow = sat_sym, straight = true>) : tensor<2xf32>, tensor<f32>
  %g7 = arith.constant dense<1.0> : tensor<2xf32>
  %d7 = qdq.fake_quant_grad %g7 at %x7, %one format(#qdq.fixed<1, 1, 1, overflow = sat_sym, straight = true>) : tensor<2xf32>, tensor<f32>

  %x8 = arith.constant dense<[-2.5, 2.0, 5.0]> : tensor<3xf32>
  %y8 = qdq.fake_quant %x8, %one format(#qdq.fixed<1, 1, 1, overflow = wrap>) : tensor<3xf32>, tensor<f32>
  %g8 = arith.constant dense<1.0> : tensor<3xf32>
  %d8 = qdq.fake_quant_grad %g8 at %x8, %one format(#qdq.fixed<1, 1, 1, overflow = wrap>) : tensor<3xf32>, tensor<f32>

  %x9 = arith.constant dense<[1.5, 2.0, 3.0]> : tensor<3xf32>
  %y9 = qdq.fake_quant %x9, %one format(#qdq.fixed<1, 1, 1, overflow = wrap_sm>) : tensor<3xf32>, tensor<f32>
  %g9 = arith.constant dense<1.0> : tensor<3xf32>
  %d9 = qdq.fake_quant_grad %g9 at %x9, %one format(#qdq.fixed<1, 1, 1, overflow = wrap_sm>) : tensor<3xf32>, tensor<f32>
  return %y0, %y1, %y2, %y3, %y4, %y5, %y6, %d6, %y7, %d7, %y8, %d8, %y9, %d9 : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<7xf32>, tensor<7xf32>, tensor<2xf32>, tensor<2xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}

//--- invalid.mlir
// expected-error @+1 {{fixed point has 0 or 1 sign bits, but got 2}}
#format = #qdq.fixed<2, 1, 1>

// -----

// expected-error @+1 {{fixed point has -63 to 63 integer and fraction bits, but got -64}}
#format = #qdq.fixed<1, 1, -64>

// -----

// expected-error @+1 {{wrap_sm rounds by rnd or rnd_conv, but got trn}}
#format = #qdq.fixed<1, 1, 1, round = trn, overflow = wrap_sm>
