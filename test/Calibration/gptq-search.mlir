// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: echo 'base = "w4a16"' > recipe.toml
// RUN: echo 'weights = { format = "int4", group_size = 2, scales = "search", rounding = "gptq" }' >> recipe.toml
// RUN: %tensors write batch.safetensors 'input0=F32:[[1,0,2,1],[0,2,1,3]]'
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=recipe.toml --qdq-gptq=batches=batch.safetensors -o rounded.mlir
// RUN: FileCheck %s < rounded.mlir
// RUN: quant-opt rounded.mlir --qdq-to-quant | FileCheck %s --check-prefix=QUANT

// Each group lies on the grid that gives its largest weight the code -8.
// CHECK: qdq.global @fc.weight.scale : tensor<1x2xbf16> = dense<{{\[\[}}-2.500000e-01, 5.000000e-01]]>
// QUANT: 2.500000e-01:-1, 5.000000e-01}
qdq.global @fc.weight : tensor<1x4xf32> = dense<[[2.0, 0.75, -4.0, 1.5]]> : tensor<1x4xf32>

// CHECK: %[[STORED:.*]] = qdq.load @fc.weight.scale
// CHECK: %[[SCALE:.*]] = arith.extf %[[STORED]]
// CHECK: qdq.fake_quant %{{.*}}, %[[SCALE]]
func.func @forward(%x: tensor<2x4xf32>) -> tensor<2x1xf32> {
  %w = qdq.load @fc.weight : tensor<1x4xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<2x4xf32>, tensor<1x4xf32>) -> tensor<2x1xf32>
  return %y : tensor<2x1xf32>
}
