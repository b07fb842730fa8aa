// RUN: not quant-opt %s --qdq-verify-placement 2>&1 | FileCheck %s

// CHECK: error: 'arith.addf' has tensors on cuda:0 and on cpu
func.func @main(%x: tensor<8xf32> {qdq.device = #qdq.device<cpu>},
                %y: tensor<8xf32> {qdq.device = #qdq.device<cuda:0>}) -> tensor<8xf32> {
  %sum = arith.addf %x, %y : tensor<8xf32>
  return %sum : tensor<8xf32>
}
