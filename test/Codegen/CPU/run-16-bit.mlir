// A sum of 1,024 ones would stop at 256 in bf16, and one of 4,096 at 2,048 in f16.

// RUN: quant-compile %s -o %t.qdq
// RUN: %tensors write %t.in 'input0=F32:1'
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// RUN: quant-compile %s --target cuda -o %t.qdq
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s

// CHECK: output0 F32[2, 2]: 1024 1024 1024 1024
// CHECK: output1 F32[]: 4096

func.func @main(%one: tensor<f32>) -> (tensor<2x2xf32>, tensor<f32>) {
  %bf16 = arith.truncf %one : tensor<f32> to tensor<bf16>
  %wide = tensor.empty() : tensor<2x1024xbf16>
  %a = linalg.broadcast ins(%bf16 : tensor<bf16>) outs(%wide : tensor<2x1024xbf16>) dimensions = [0, 1]
  %b = arith.constant dense<1.0> : tensor<1024x2xbf16>
  %zeros = arith.constant dense<0.0> : tensor<2x2xbf16>
  %product = linalg.matmul ins(%a, %b : tensor<2x1024xbf16>, tensor<1024x2xbf16>) outs(%zeros : tensor<2x2xbf16>) -> tensor<2x2xbf16>
  %0 = arith.extf %product : tensor<2x2xbf16> to tensor<2x2xf32>

  %f16 = arith.truncf %one : tensor<f32> to tensor<f16>
  %long = tensor.empty() : tensor<4096xf16>
  %c = linalg.broadcast ins(%f16 : tensor<f16>) outs(%long : tensor<4096xf16>) dimensions = [0]
  %zero = arith.constant dense<0.0> : tensor<f16>
  %sum = linalg.reduce { arith.addf } ins(%c : tensor<4096xf16>) outs(%zero : tensor<f16>) dimensions = [0]
  %1 = arith.extf %sum : tensor<f16> to tensor<f32>
  return %0, %1 : tensor<2x2xf32>, tensor<f32>
}
