// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: echo 'base = "w8a16"' > recipe.toml
// RUN: echo 'weights = { format = "int2", rounding = "GPTQ" }' >> recipe.toml
// RUN: %tensors write batch.safetensors 'input0=F32:[[1,0,0],[0,2,1.9]]'
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=recipe.toml -o marked.mlir
// RUN: quant-opt marked.mlir --qdq-gptq=batches=batch.safetensors | FileCheck %s --implicit-check-not={qdq.gptq}
// RUN: quant-compile marked.mlir --calibration batch.safetensors -o model.qdq
// RUN: quant-run model.qdq --input batch.safetensors --output out.safetensors
// RUN: %tensors print out.safetensors | FileCheck %s --check-prefix=RESULT

// The step is 1. The last two inputs go together, so the third weight makes up for the second.
// CHECK: qdq.global @fc.weight.gptq : tensor<2x3xf32> = dense<{{\[\[}}1.000000e+00, 0.000000e+00, 1.000000e+00], [1.000000e+00, 1.000000e+00, 0.000000e+00]]>
// RESULT: output0 F32[2, 2]: 1 1 1.89999998 2
qdq.global @fc.weight : tensor<2x3xf32> = dense<[[1.5, 0.4, 0.4], [1.5, 0.6, 0.6]]> : tensor<2x3xf32>

// CHECK: %[[FORMER:.*]] = qdq.load @fc.weight :
// CHECK: %[[SCALE:.*]] = qdq.choose_params %[[FORMER]]
// CHECK: %[[ROUNDED:.*]] = qdq.load @fc.weight.gptq
// CHECK: qdq.fake_quant %[[ROUNDED]], %[[SCALE]]
func.func @forward(%x: tensor<2x3xf32>) -> tensor<2x2xf32> {
  %w = qdq.load @fc.weight : tensor<2x3xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}
