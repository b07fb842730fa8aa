// RUN: not quant-opt %s --qdq-verify-dtypes 2>&1 | FileCheck %s

// CHECK: error: {{.*}}'aten.linear'{{.*}}bf16
func.func @main(%x: tensor<2x2xbf16>, %w: tensor<1x2xf32>) -> tensor<2x1xbf16> {
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<2x2xbf16>, tensor<1x2xf32>) -> tensor<2x1xbf16>
  return %y : tensor<2x1xbf16>
}
