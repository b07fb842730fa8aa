// RUN: quant-opt %s --split-input-file --qdq-check-devices --verify-diagnostics
// RUN: not quant-opt %s --split-input-file --qdq-check-devices=allow-cuda 2>&1 | FileCheck %s --implicit-check-not='error: cannot'
// CHECK: error: cannot generate code: 'argument' has a tensor on meta

func.func private @on_the_cpu(tensor<f32> {qdq.device = #qdq.device<cpu>}, tensor<f32>)

// -----

// expected-error @+1 {{cannot generate CPU code: 'fc.weight' has a tensor on cuda:0}}
qdq.global @fc.weight : tensor<4xf32> {qdq.device = #qdq.device<cuda:0>}

// -----

// expected-error @+1 {{cannot generate CPU code: 'argument' has a tensor on meta}}
func.func private @argument(tensor<f32> {qdq.device = #qdq.device<meta>})

// -----

func.func @created() {
  // expected-error @+1 {{cannot generate CPU code: 'aten.call' in module 'mask' has a tensor on cuda:1}}
  %0 = aten.call "ones"(size = [2], device = #qdq.device<cuda:1>) {qdq.module = "mask"} : () -> tensor<2xf32>
  return
}
