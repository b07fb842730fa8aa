// RUN: %tensors write %t 'input0=F32:[-100,-2,-1,0,0,1,2,3,3.99,1000]'
// RUN: quant-opt %s --qdq-calibrate=batches=%t | FileCheck %s --implicit-check-not=qdq.observe

// CHECK: @all : tensor<2xf32> = dense<[-1.000000e+02, 1.000000e+03]>
qdq.global mutable @all : tensor<2xf32>
// One value may lie beyond each end, which is then the outer edge of a bin.
// CHECK: @most : tensor<2xf32> = dense<[-2.015625, 4.000000e+00]>
qdq.global mutable @most : tensor<2xf32>

func.func @forward(%x: tensor<10xf32>) -> tensor<10xf32> {
  qdq.observe %x into @all : tensor<10xf32>
  qdq.observe %x into @most {qdq.clipping = #qdq.clipping<percentile, 80.0>} : tensor<10xf32>
  return %x : tensor<10xf32>
}
