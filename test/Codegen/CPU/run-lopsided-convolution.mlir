// A 1x1 kernel does not keep the sizes if one end alone is padded or cropped.

// RUN: %tensors write %t.in 'input0=F32:[[[[1,2],[3,4]]]]'
// RUN: quant-compile %s -o %t.qdq
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// CHECK: output0 F32[1, 2, 3, 1]: 21.5 43.5 0.5 0.5 0.5 0.5
// CHECK: output1 F32[1, 1, 1, 1]: 21

func.func @main(%x: tensor<1x1x2x2xf32>) -> (tensor<1x2x3x1xf32>, tensor<1x1x1x1xf32>) {
  %w = arith.constant dense<[[[[1.0, 10.0]]]]> : tensor<1x1x1x2xf32>
  %bias = arith.constant dense<0.5> : tensor<1xf32>
  %zero = arith.constant dense<0.0> : tensor<1xf32>
  %padded = tosa.conv2d %x, %w, %bias, %zero, %zero
      {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 0, 1, 0, 1>, stride = array<i64: 1, 1>}
      : (tensor<1x1x2x2xf32>, tensor<1x1x1x2xf32>, tensor<1xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x2x3x1xf32>
  %init = arith.constant dense<0.0> : tensor<1x1x1x1xf32>
  %cropped = linalg.conv_2d_nhwc_fhwc ins(%x, %w : tensor<1x1x2x2xf32>, tensor<1x1x1x2xf32>)
      outs(%init : tensor<1x1x1x1xf32>) -> tensor<1x1x1x1xf32>
  return %padded, %cropped : tensor<1x2x3x1xf32>, tensor<1x1x1x1xf32>
}
