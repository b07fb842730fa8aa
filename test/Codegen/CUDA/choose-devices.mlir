// RUN: quant-opt %s --split-input-file --qdq-cuda-choose-devices | FileCheck %s

// CHECK: func @names_no_gpu(%{{.*}} {qdq.device = #qdq.device<cuda:0>}, %{{.*}} {qdq.device = #qdq.device<cuda:0>})
func.func @names_no_gpu(%x: tensor<4xf32> {qdq.device = #qdq.device<cpu>}, %y: tensor<4xf32>) -> tensor<4xf32> {
  %0 = arith.addf %x, %y : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

// CHECK: func @split(%{{.*}} {qdq.device = #qdq.device<cpu>})
// CHECK-NEXT: qdq.transfer {{.*}} to #qdq.device<cuda:1>
func.func @split(%x: tensor<4xf32> {qdq.device = #qdq.device<cpu>}) -> tensor<4xf32> {
  %0 = qdq.transfer %x : tensor<4xf32> to #qdq.device<cuda:1>
  return %0 : tensor<4xf32>
}
