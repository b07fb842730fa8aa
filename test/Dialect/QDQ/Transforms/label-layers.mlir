// RUN: cp %stated/w4a16.toml %t.toml
// RUN: echo 'rule = [{ module = "kept", skip = true }]' >> %t.toml
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%t.toml --qdq-label-layers -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: quant-opt %t.mlir --qdq-label-layers | diff - %t.mlir
// RUN: quant-opt %t.mlir --qdq-convert | FileCheck %s

qdq.global @w : tensor<4x256xf32>
qdq.global @table : tensor<2x4xf32>

func.func @forward(%x: tensor<2x256xf32>) -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %w = qdq.load @w : tensor<4x256xf32>
  %table = qdq.load @table : tensor<2x4xf32>
  // 512 bytes of codes, and eight scales.
  // CHECK: qdq.layer = {activations = "f32", bytes = 544 : i64, float_bytes = 4096 : i64, kind = "linear", module = "fc", name = "fc.linear0", status = "quantized", weight = "w", weights = "int4/128"}
  %0 = aten.call "linear"(input = %x, weight = %w) {qdq.module = "fc"} : (tensor<2x256xf32>, tensor<4x256xf32>) -> tensor<2x4xf32>
  // CHECK: bytes = 4096 {{.*}} name = "kept.linear0", note = "line 4 of the recipe skips it", status = "skipped"
  %1 = aten.call "linear"(input = %x, weight = %w) {qdq.module = "kept"} : (tensor<2x256xf32>, tensor<4x256xf32>) -> tensor<2x4xf32>
  // CHECK: kind = "other", {{.*}} note = "QDQ has no quantized form of {{.*}}add{{.*}}", status = "refused"
  %2 = aten.call "add.Tensor"(self = %1, other = %table) : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<2x4xf32>
  return %0, %2 : tensor<2x4xf32>, tensor<2x4xf32>
}
