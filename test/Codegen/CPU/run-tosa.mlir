// RUN: %tensors write %t.in 'input0=F32:[[[0,255,0],[100,3,0]]]'
// DEFINE: %{run} = -o %t.qdq && quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s

// RUN: quant-compile %s --device cpu %{run}
// The input's 255 and the weight's last row make every scale 1, so nothing is rounded.
// RUN: quant-compile %s --device cpu --recipe %stated/w8a8.toml --calibration %t.in %{run}
// RUN: quant-compile %s --device cpu --recipe %stated/w8a8.toml --calibration %t.in --autocast bf16 %{run}
// CHECK: output0 F32[1, 2, 2]: 255 0 12703 0

// In float it is rounded: bf16 has 8 bits, so 12703 becomes 198 * 64.
// RUN: quant-compile %s --device cpu --autocast bf16 %{run} --check-prefix=BF16
// BF16: output0 F32[1, 2, 2]: 255 0 12672 0

func.func @main(%x: tensor<1x?x3xf32> {qdq.device = #qdq.device<cuda:0>}) -> tensor<1x?x2xf32> {
  %w = "tosa.const"() <{values = dense<[[[127.0, -127.0], [1.0, -2.0], [127.5, 127.5]]]> : tensor<1x3x2xf32>}> : () -> tensor<1x3x2xf32>
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %floor = "tosa.const"() <{values = dense<0.0> : tensor<1x1x1xf32>}> : () -> tensor<1x1x1xf32>
  %0 = tosa.matmul %x, %w, %zero, %zero : (tensor<1x?x3xf32>, tensor<1x3x2xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x?x2xf32>
  %1 = tosa.maximum %0, %floor : (tensor<1x?x2xf32>, tensor<1x1x1xf32>) -> tensor<1x?x2xf32>
  return %1 : tensor<1x?x2xf32>
}
