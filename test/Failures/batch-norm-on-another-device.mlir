// The CPU is asked for, but a batch norm's weights were saved on a GPU.

// RUN: quant-opt %s --qdq-verify-placement --verify-diagnostics
// RUN: not quant-compile %s -o %t.qdq 2>&1 | FileCheck %s --check-prefix=REFUSED
// REFUSED: 'aten.batch_norm' in module 'seq_blocks.0' has tensors on cpu and on cuda:0

// RUN: quant-opt %s --qdq-place=device=cpu --qdq-verify-placement \
// RUN:   | FileCheck %s --check-prefix=MOVED --implicit-check-not=cuda --implicit-check-not=qdq.transfer
// MOVED: qdq.global @seq_blocks.0.running_mean {{.*}}<cpu>

// RUN: quant-compile %s --device cpu -o %t.qdq
// RUN: %tensors write %t.in 'x=F32:[[3,6],[-1,-2]]'
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// (x - [1, 2]) / sqrt([3, 15] + 1)
// CHECK: output0 F32[2, 2]: 1 1 -1 -1

// expected-note @+1 {{operand 'running_mean' is on cuda:0: it is the weight 'seq_blocks.0.running_mean'}}
qdq.global @seq_blocks.0.running_mean : tensor<2xf32> = dense<[1.0, 2.0]> : tensor<2xf32> {qdq.device = #qdq.device<cuda:0>}
// expected-note @+1 {{operand 'running_var' is on cuda:0: it is the weight 'seq_blocks.0.running_var'}}
qdq.global @seq_blocks.0.running_var : tensor<2xf32> = dense<[3.0, 15.0]> : tensor<2xf32> {qdq.device = #qdq.device<cuda:0>}

// expected-note @+1 {{operand 'input' is on cpu: it is input 'x'}}
func.func @forward(%x: tensor<2x2xf32> {qdq.device = #qdq.device<cpu>, qdq.name = "x"}) -> tensor<2x2xf32> {
  %mean = qdq.load @seq_blocks.0.running_mean : tensor<2xf32>
  %var = qdq.load @seq_blocks.0.running_var : tensor<2xf32>
  // expected-error @+2 {{'aten.batch_norm' in module 'seq_blocks.0' has tensors on cpu and on cuda:0}}
  // expected-note @+1 {{to mend it}}
  %0 = aten.call "batch_norm"(input = %x, running_mean = %mean, running_var = %var, training = false, eps = 1.0)
      {qdq.module = "seq_blocks.0"} : (tensor<2x2xf32>, tensor<2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  return %0 : tensor<2x2xf32>
}
