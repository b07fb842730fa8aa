// A quantizer creates its state on the CPU, after the model has moved to a GPU.

// RUN: quant-opt %s --qdq-verify-placement --verify-diagnostics

// RUN: quant-opt %s --qdq-place=device=cuda:0 --qdq-verify-placement \
// RUN:   | FileCheck %s --check-prefix=MOVED --implicit-check-not=qdq.transfer --implicit-check-not='<cpu>'
// MOVED: qdq.global mutable @act.step {{.*}}<cuda:0>

// State that is not pinned goes with the tensor that it serves.
// RUN: sed '/^qdq.global/s/ {.*}//' %s | quant-opt --qdq-place --qdq-verify-placement \
// RUN:   | FileCheck %s --check-prefix=MOVED --implicit-check-not=qdq.transfer --implicit-check-not='<cpu>'

// RUN: quant-opt %s --qdq-place --qdq-verify-placement | FileCheck %s --check-prefix=PINNED
// PINNED: %[[STEP:.*]] = qdq.transfer {{.*}} : tensor<1x8xf32> to #qdq.device<cuda:0>
// PINNED-NEXT: qdq.fake_quant %arg0, %[[STEP]]

// expected-note @+1 {{operand #1 is on cpu: it is the state 'act.step'}}
qdq.global mutable @act.step : tensor<1x8xf32> {qdq.device = #qdq.device<cpu>}

// expected-note @+1 {{operand #0 is on cuda:0: it is input 'x'}}
func.func @forward(%x: tensor<?x8xf32> {qdq.device = #qdq.device<cuda:0>, qdq.name = "x"}) -> tensor<?x8xf32> {
  %step = qdq.load mutable @act.step : tensor<1x8xf32>
  // expected-error @+2 {{'qdq.fake_quant' in module 'act' has tensors on cuda:0 and on cpu}}
  // expected-note @+1 {{to mend it}}
  %0 = qdq.fake_quant %x, %step format(#qdq.int<8>) block [-1, 1] {qdq.module = "act"} : tensor<?x8xf32>, tensor<1x8xf32>
  return %0 : tensor<?x8xf32>
}
