// RUN: quant-opt %s --qdq-from-quant | quant-compile - -o %t.qdq
// RUN: %tensors write %t.in 'input0=F32:[[1,2,300],[1,2,-300]]'
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// RUN: %tensors write %t.in 'input0=F32:[[1,2,3]]'
// RUN: not quant-run %t.qdq --input %t.in --output %t.out 2>&1 | FileCheck %s --check-prefix=SHORT

// CHECK: output0 I8[2, 3]: 2 4 127 4 5 -128
// CHECK: output1 F32[2, 3]: 1 2 63.5 1 2 -131
// SHORT: error:

!q = tensor<?x?x!quant.uniform<i8:f32:0, {0.5, 1.0:3}>>

func.func @main(%x: tensor<?x?xf32>) -> (!q, tensor<?x?xf32>) {
  %q = quant.qcast %x : tensor<?x?xf32> to !q
  %y = quant.dcast %q : !q to tensor<?x?xf32>
  return %q, %y : !q, tensor<?x?xf32>
}
