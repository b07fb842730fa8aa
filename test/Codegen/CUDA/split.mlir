// One model on the CPU and two GPUs.

// RUN: quant-opt %s --qdq-lower-to-linalg=keep-devices --qdq-normalize-linalg --qdq-cuda-assign-devices | FileCheck %s --check-prefix=IR
// RUN: quant-compile %s --target cuda -o %t.qdq
// RUN: %tensors write %t.in 'input0=F32:[1,2,3]'
// RUN: rm -f %t.log && env QDQ_SIM_STATS=%t.log quant-run %t.qdq --input %t.in --output %t.out
// RUN: %tensors print %t.out | FileCheck %s
// RUN: FileCheck %s --check-prefix=LOG < %t.log

// CHECK: output0 F32[3]: 110 480 1170
// CHECK: output1 F32[3]: -11 -24 -39
// CHECK: output2 F32[3]: 1 4 9

// The constant reaches each GPU once, when the model loads.
// LOG-COUNT-2: "copy"{{.*}}"bytes": 12
// LOG: "sync"
// LOG: "kernel"{{.*}}"device": 0
// LOG: "kernel"{{.*}}"device": 1

// RUN: not env QDQ_SIM_DEVICES=1 quant-run %t.qdq --input %t.in --output %t.out 2>&1 | FileCheck %s --check-prefix=ONE
// ONE: error: the model needs cuda:1, but there is 1 GPU

// IR: %[[C:.*]] = arith.constant dense
// IR-DAG: qdq.transfer %[[C]] {{.*}}<cuda:0>
// IR-DAG: qdq.transfer %[[C]] {{.*}}<cuda:1>
// IR: linalg.generic
// IR-NOT: qdq_kernel.gpu
// IR: qdq.transfer {{.*}}<cuda:0>
// IR: linalg.generic {{.*}}qdq_kernel.gpu = #qdq.device<cuda:0>
// IR: qdq.transfer {{.*}}<cuda:1>
// IR: linalg.generic {{.*}}qdq_kernel.gpu = #qdq.device<cuda:1>
func.func @main(%x: tensor<3xf32> {qdq.device = #qdq.device<cpu>}) -> (tensor<3xf32>, tensor<3xf32>, tensor<3xf32>) {
  %c = arith.constant dense<[10.0, 20.0, 30.0]> : tensor<3xf32>
  %square = arith.mulf %x, %x : tensor<3xf32>
  %on0 = qdq.transfer %square : tensor<3xf32> to #qdq.device<cuda:0>
  %sum = arith.addf %on0, %c : tensor<3xf32>
  %on1 = qdq.transfer %sum : tensor<3xf32> to #qdq.device<cuda:1>
  %product = arith.mulf %on1, %c : tensor<3xf32>
  %back = qdq.transfer %sum : tensor<3xf32> to #qdq.device<cpu>
  %negated = arith.negf %back : tensor<3xf32>
  return %product, %negated, %square : tensor<3xf32>, tensor<3xf32>, tensor<3xf32>
}
