// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=w4a16 --qdq-label-layers | FileCheck %s --check-prefix=LAYER
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=w8a16 --qdq-convert --qdq-to-cpu-kernels | FileCheck %s

// The choice is one linear layer, with groups along the sum.
// LAYER: qdq.fake_quant {{.*}} format(#qdq.int<4>) block [1, 1, 32]
// LAYER: aten.call "index_select"{{.*}}kind = "linear"{{.*}}weights = "int4/32"
// LAYER-NOT: qdq.layer

// The codes lie in panels, and no kernel gives a copy of a chosen matrix.
// CHECK: ml_program.global private mutable @hoisted_{{.}} : tensor<2x4x64x64xi8>
// CHECK-NOT: qdq_kernel.func {{.*}} -> tensor<3x70x64xf32>
qdq.global @experts : tensor<4x70x64xf32>

func.func @forward(%x: tensor<3x1x64xf32> {qdq.name = "x"}, %ids: tensor<3xi64>) -> tensor<3x1x70xf32> {
  %w = qdq.load @experts : tensor<4x70x64xf32>
  %chosen = aten.call "index_select"(self = %w, dim = 0, index = %ids) : (tensor<4x70x64xf32>, tensor<3xi64>) -> tensor<3x70x64xf32>
  %t = aten.call "transpose.int"(self = %chosen, dim0 = 1, dim1 = 2) : (tensor<3x70x64xf32>) -> tensor<3x64x70xf32>
  %y = aten.call "bmm"(self = %x, mat2 = %t) : (tensor<3x1x64xf32>, tensor<3x64x70xf32>) -> tensor<3x1x70xf32>
  return %y : tensor<3x1x70xf32>
}
