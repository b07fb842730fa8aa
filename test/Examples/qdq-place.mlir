// RUN: quant-opt %s --qdq-place | FileCheck %s

// CHECK: qdq.transfer %arg0 {{.*}} to #qdq.device<cuda:0>
// CHECK: arith.addf
func.func @main(%x: tensor<8xf32> {qdq.device = #qdq.device<cpu>},
                %y: tensor<8xf32> {qdq.device = #qdq.device<cuda:0>}) -> tensor<8xf32> {
  %sum = arith.addf %x, %y : tensor<8xf32>
  return %sum : tensor<8xf32>
}
