// Packed codes and widths for each element, as generated kernels and as plain loops.

// RUN: split-file %s %t
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: cat %t/model.mlir %t/main.mlir | quant-opt --qdq-lower-to-linalg | %run_upstream | FileCheck %s --check-prefix=LOOPS

// 011 100 111 and zeros make 0x73 0x80.
// CHECK: output0 I8[2]: 115 -128
// CHECK: output1 I8[3]: 3 -4 -1
// NF4 fills the last byte with 7, its code of 0.
// CHECK: output2 I8[2]: -16 -57
// CHECK: output3 F32[3]: 1 -1 0.440709829
// LOOPS: [1,  -1,  0.44071]
// The last element has no bits.
// CHECK: output4 F32[3]: 0.75 1.5 0
// LOOPS: [0.75,  1.5,  0]

//--- model.mlir
func.func @model() -> (tensor<2xi8>, tensor<3xi8>, tensor<2xi8>, tensor<3xf32>, tensor<3xf32>) {
  %codes = arith.constant dense<[3, -4, -1]> : tensor<3xi8>
  %bytes = qdq.pack %codes format(#qdq.int<3>) axis 0 : tensor<3xi8> -> tensor<2xi8>
  %back = qdq.unpack %bytes format(#qdq.int<3>) axis 0 : tensor<2xi8> -> tensor<3xi8>

  %one = arith.constant dense<1.0> : tensor<f32>
  %w = arith.constant dense<[1.0, -1.0, 0.45]> : tensor<3xf32>
  %q = qdq.quantize %w, %one format(#qdq.table<nf4>) : tensor<3xf32>, tensor<f32> -> tensor<3xi8>
  %nibbles = qdq.pack %q format(#qdq.table<nf4>) axis 0 : tensor<3xi8> -> tensor<2xi8>
  %unpacked = qdq.unpack %nibbles format(#qdq.table<nf4>) axis 0 : tensor<2xi8> -> tensor<3xi8>
  %real = qdq.dequantize %unpacked, %one format(#qdq.table<nf4>) : tensor<3xi8>, tensor<f32> -> tensor<3xf32>

  %x = arith.constant dense<1.3> : tensor<3xf32>
  %k = arith.constant dense<1.0> : tensor<3xf32>
  %i = arith.constant dense<[0.4, 2.0, -2.0]> : tensor<3xf32>
  %f = arith.constant dense<[2.5, 1.0, 1.0]> : tensor<3xf32>
  %y = qdq.fake_quant_widths %x, %k, %i, %f format(#qdq.hgq<1, 0, 0>) : tensor<3xf32>, tensor<3xf32>
  return %bytes, %back, %nibbles, %real, %y : tensor<2xi8>, tensor<3xi8>, tensor<2xi8>, tensor<3xf32>, tensor<3xf32>
}

//--- main.mlir
func.func private @printMemrefF32(tensor<*xf32>)

func.func @main() {
  %r:5 = call @model() : () -> (tensor<2xi8>, tensor<3xi8>, tensor<2xi8>, tensor<3xf32>, tensor<3xf32>)
  %0 = tensor.cast %r#3 : tensor<3xf32> to tensor<*xf32>
  call @printMemrefF32(%0) : (tensor<*xf32>) -> ()
  %1 = tensor.cast %r#4 : tensor<3xf32> to tensor<*xf32>
  call @printMemrefF32(%1) : (tensor<*xf32>) -> ()
  return
}
