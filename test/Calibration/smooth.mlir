// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: echo 'activations.smoothing = 0.5' > recipe.toml
// RUN: %tensors write batch.safetensors 'input0=F32:[[4,0],[1,0]]'
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=recipe.toml -o marked.mlir
// RUN: FileCheck %s --check-prefix=MARKED < marked.mlir
// RUN: quant-opt marked.mlir --qdq-smooth=batches=batch.safetensors | FileCheck %s --implicit-check-not=qdq.smoothing
// RUN: not quant-opt marked.mlir --qdq-smooth 2>&1 | FileCheck %s --check-prefix=NO-DATA
// RUN: not quant-opt marked.mlir --qdq-convert 2>&1 | FileCheck %s --check-prefix=TOO-EARLY

// MARKED-COUNT-2: qdq.fake_quant {{.*}} #qdq.smoothing<"{{.*}}", axis 1, strength 5.000000e-01 : f64>
// NO-DATA: error: the recipe has smoothing or GPTQ, but there is no calibration data
// TOO-EARLY: error: {{.*}}qdq-calibrate

// The peaks are 4 and, as their mean, 2. The weights' columns have the norms 1 and 8.
// CHECK-DAG: qdq.global @[[SHRINK:.*shrink]] : tensor<2xf32> = dense<[5.000000e-01, 2.000000e+00]>
// CHECK-DAG: qdq.global @[[GROW:.*grow]] : tensor<2xf32> = dense<[2.000000e+00, 5.000000e-01]>
qdq.global @gain : tensor<2xf32> = dense<1.0> : tensor<2xf32>
qdq.global @fc.weight : tensor<2x2xf32> = dense<[[1.0, 0.0], [0.0, 8.0]]> : tensor<2x2xf32>

// The division goes through the ReLU into the gain.
// CHECK: %[[GAIN:.*]] = qdq.load @gain
// CHECK: %[[FACTORS:.*]] = qdq.load @[[SHRINK]]
// CHECK: %[[FOLDED:.*]] = linalg.generic {{.*}} ins(%[[GAIN]], %[[FACTORS]] :
// CHECK: %[[WEIGHT:.*]] = qdq.load @fc.weight
// CHECK: %[[INVERSES:.*]] = qdq.load @[[GROW]]
// CHECK: %[[GROWN:.*]] = linalg.generic {{.*}} ins(%[[WEIGHT]], %[[INVERSES]] :
// CHECK: qdq.fake_quant %[[GROWN]]
// CHECK: aten.call "mul.Tensor"(self = %arg0, other = %[[FOLDED]])
// CHECK: %[[X:.*]] = aten.call "relu"
// CHECK: qdq.observe %[[X]]
// CHECK: qdq.fake_quant %[[X]]
func.func @forward(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %gain = qdq.load @gain : tensor<2xf32>
  %w = qdq.load @fc.weight : tensor<2x2xf32>
  %0 = aten.call "mul.Tensor"(self = %x, other = %gain) : (tensor<2x2xf32>, tensor<2xf32>) -> tensor<2x2xf32>
  %1 = aten.call "relu"(self = %0) : (tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = aten.call "linear"(input = %1, weight = %w) : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %2 : tensor<2x2xf32>
}
