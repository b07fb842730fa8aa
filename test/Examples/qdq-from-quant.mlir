// RUN: quant-opt %s --qdq-from-quant | FileCheck %s

// CHECK: qdq.quantize {{.*}} format(#qdq.int<8>) {{.*}} -> tensor<4xi8>
!codes = tensor<4x!quant.uniform<i8:f32, 0.5>>

func.func @main(%x: tensor<4xf32>) -> !codes {
  %q = quant.qcast %x : tensor<4xf32> to !codes
  return %q : !codes
}
