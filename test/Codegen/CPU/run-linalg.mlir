// Linalg as another compiler might hand it over, on any CPU and on a GPU.

// RUN: quant-compile %s -o %t.qdq
// RUN: %tensors write %t.in 'input0=I8:[[-128,127,-128],[1,2,3]]' 'input1=F32:[[1,2,3],[4,5,6]]'
// DEFINE: %{run} = quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// RUN: env QDQ_CPU=generic %{run}
// RUN: quant-compile %s --target cuda -o %t.qdq && %{run}

// The integer products are those of NumPy.
// CHECK: output0 I32[2, 2]: 48897 -16256 -258 381
// CHECK: output1 I32[2, 2]: 49398 -17035 378 -263
// CHECK: output2 I32[2, 2]: 48897 16256 766 381
// CHECK: output3 F32[3, 4]: 9 9 9 9 1 2 3 9 4 5 6 9
// CHECK: output4 F32[3]: 4 10 18
// CHECK: output5 F32[2]: 14 32

func.func private @product(%x: tensor<?x3xf32>) -> tensor<3xf32> {
  %ones = arith.constant dense<1.0> : tensor<3xf32>
  %0 = linalg.reduce { arith.mulf } ins(%x : tensor<?x3xf32>) outs(%ones : tensor<3xf32>) dimensions = [0]
  return %0 : tensor<3xf32>
}

func.func @main(%q: tensor<2x3xi8>, %x: tensor<?x3xf32>)
    -> (tensor<2x2xi32>, tensor<2x2xi32>, tensor<2x2xi32>, tensor<?x4xf32>, tensor<3xf32>, tensor<2xf32>) {
  %w = arith.constant dense<[[-128, 0], [127, 0], [-128, 127]]> : tensor<3x2xi8>
  %zeros = arith.constant dense<0> : tensor<2x2xi32>
  %signed = linalg.matmul ins(%q, %w : tensor<2x3xi8>, tensor<3x2xi8>) outs(%zeros : tensor<2x2xi32>) -> tensor<2x2xi32>
  %za = arith.constant 5 : i32
  %zb = arith.constant -1 : i32
  %shifted = linalg.quantized_matmul ins(%q, %w, %za, %zb : tensor<2x3xi8>, tensor<3x2xi8>, i32, i32) outs(%zeros : tensor<2x2xi32>) -> tensor<2x2xi32>
  %unsigned = linalg.matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%q, %w : tensor<2x3xi8>, tensor<3x2xi8>) outs(%zeros : tensor<2x2xi32>) -> tensor<2x2xi32>

  %nine = arith.constant 9.0 : f32
  %padded = tensor.pad %x low[1, 0] high[0, 1] {
  ^bb0(%i: index, %j: index):
    tensor.yield %nine : f32
  } : tensor<?x3xf32> to tensor<?x4xf32>
  %product = call @product(%x) : (tensor<?x3xf32>) -> tensor<3xf32>
  %v = arith.constant dense_resource<counting> : tensor<3xf32>
  %none = arith.constant dense<0.0> : tensor<2xf32>
  %matvec = linalg.matvec ins(%x, %v : tensor<?x3xf32>, tensor<3xf32>) outs(%none : tensor<2xf32>) -> tensor<2xf32>
  return %signed, %shifted, %unsigned, %padded, %product, %matvec
      : tensor<2x2xi32>, tensor<2x2xi32>, tensor<2x2xi32>, tensor<?x4xf32>, tensor<3xf32>, tensor<2xf32>
}

{-#
  dialect_resources: { builtin: { counting: "0x040000000000803F0000004000004040" } }
#-}
