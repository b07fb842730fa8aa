// Every qdq op, run as plain loops and as generated kernels. The expected values
// were worked out from the formulas in the ops' descriptions.

// RUN: split-file %s %t
// RUN: cat %t/model.mlir %t/main.mlir | quant-opt --qdq-lower-to-linalg | %run_upstream | FileCheck %s

// Conversion would take these constants for weights, and refuse NaN, so this lowers first.
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | quant-compile - -o %t/model.qdq
// RUN: %tensors write %t/in
// RUN: quant-run %t/model.qdq --input %t/in --output %t/out
// RUN: %tensors print %t/out | tr ' ' ',' | sed 's/:,/:\n[/; s/$/]/; s/,/,  /g' | FileCheck %s

// Ties go to even before the zero point is added; the ends saturate.
// CHECK: [-1,  1,  1,  3,  3,  127,  -128,  -128]
// CHECK: [-2,  0,  0,  2,  2,  126,  -129,  nan]
// CHECK: [1,  1,  1,  1,  1,  0,  0,  0]
// The groups are [1, -3.5, 15], [-7.5, 2, inf] and [0].
// CHECK: [2,  {{-?}}nan,  1.19209{{[0-9]*}}e-07]
// CHECK: [0,  -4,  14,  {{-?}}nan,  {{-?}}nan,  {{-?}}nan,  0]
// The observed range is [-3, 12].
// CHECK: [1,  3]

//--- model.mlir
qdq.global mutable @range : tensor<2xf32> = dense<[-3.0, 1.0]> : tensor<2xf32>

func.func @model() -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<3xf32>, tensor<7xf32>, tensor<2xf32>) {
  %x = arith.constant dense<[-1.5, -0.5, 0.5, 1.5, 2.5, 1.0e20, 0xFF800000, 0x7FC00000]> : tensor<8xf32>
  %one = arith.constant dense<1.0> : tensor<f32>
  %z = arith.constant dense<1> : tensor<i32>
  %q = qdq.quantize %x, %one, %z format(#qdq.int<8>) : tensor<8xf32>, tensor<f32> -> tensor<8xi8>
  %codes = qdq.dequantize %q, %one format(#qdq.int<8>) : tensor<8xi8>, tensor<f32> -> tensor<8xf32>
  %fake = qdq.fake_quant %x, %one, %z format(#qdq.int<8>) : tensor<8xf32>, tensor<f32>
  %dy = arith.constant dense<1.0> : tensor<8xf32>
  %dx = qdq.fake_quant_grad %dy at %x, %one, %z format(#qdq.int<8>) : tensor<8xf32>, tensor<f32>

  %w = arith.constant dense<[1.0, -3.5, 15.0, -7.5, 2.0, 0x7F800000, 0.0]> : tensor<7xf32>
  %scales = qdq.choose_params %w format(#qdq.int<4>) symmetric block [3] : tensor<7xf32> -> tensor<3xf32>
  %groups = qdq.fake_quant %w, %scales format(#qdq.int<4>) block [3] : tensor<7xf32>, tensor<3xf32>

  %seen = arith.constant dense<[[12.0, 0x7FC00000], [0xFF800000, -1.0]]> : tensor<2x2xf32>
  qdq.observe %seen into @range : tensor<2x2xf32>
  %range = qdq.load mutable @range : tensor<2xf32>
  %s, %zero = qdq.choose_params %range format(#qdq.int<4, unsigned>) : tensor<2xf32> -> tensor<f32>, tensor<i32>
  %params = aten.call "stack"(tensors = [%s, %zero]) : (tensor<f32>, tensor<i32>) -> tensor<2xf32>
  return %codes, %fake, %dx, %scales, %groups, %params : tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<3xf32>, tensor<7xf32>, tensor<2xf32>
}

//--- main.mlir
func.func private @printMemrefF32(tensor<*xf32>)

func.func @main() {
  %r:6 = call @model() : () -> (tensor<8xf32>, tensor<8xf32>, tensor<8xf32>, tensor<3xf32>, tensor<7xf32>, tensor<2xf32>)
  %0 = tensor.cast %r#0 : tensor<8xf32> to tensor<*xf32>
  call @printMemrefF32(%0) : (tensor<*xf32>) -> ()
  %1 = tensor.cast %r#1 : tensor<8xf32> to tensor<*xf32>
  call @printMemrefF32(%1) : (tensor<*xf32>) -> ()
  %2 = tensor.cast %r#2 : tensor<8xf32> to tensor<*xf32>
  call @printMemrefF32(%2) : (tensor<*xf32>) -> ()
  %3 = tensor.cast %r#3 : tensor<3xf32> to tensor<*xf32>
  call @printMemrefF32(%3) : (tensor<*xf32>) -> ()
  %4 = tensor.cast %r#4 : tensor<7xf32> to tensor<*xf32>
  call @printMemrefF32(%4) : (tensor<*xf32>) -> ()
  %5 = tensor.cast %r#5 : tensor<2xf32> to tensor<*xf32>
  call @printMemrefF32(%5) : (tensor<*xf32>) -> ()
  return
}
