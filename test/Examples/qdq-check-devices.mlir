// RUN: not quant-opt %s --qdq-check-devices 2>&1 | FileCheck %s

// CHECK: error: cannot generate CPU code: 'w' has a tensor on cuda:0
qdq.global @w : tensor<4xf32> {qdq.device = #qdq.device<cuda:0>}
