// RUN: split-file --leading-lines %s %t
// RUN: quant-opt %t/float.mlir --qdq-insert-fake-quant=recipe=w4a16 --qdq-label-layers | FileCheck %s --check-prefix=LAYER
// RUN: quant-opt %t/codes.mlir --qdq-to-cpu-kernels | FileCheck %s --implicit-check-not="{{qdq_kernel.func .* -> tensor<.x70x64xf32>}}"

// The choice is one linear layer, with groups along the sum.
// LAYER: qdq.fake_quant {{.*}} format(#qdq.int<4>) block [1, 1, 32]
// LAYER: aten.call "index_select"{{.*}}kind = "linear"{{.*}}weights = "int4/32"
// LAYER-NOT: qdq.layer

// The codes lie in panels, and no kernel gives a matrix of floats.
// CHECK: ml_program.global private mutable @hoisted_{{.}} : tensor<2x4x64x64xi8>

//--- float.mlir
qdq.global @experts : tensor<4x70x64xf32>

func.func @forward(%x: tensor<3x1x64xf32> {qdq.name = "x"}, %ids: tensor<3xi64>) -> tensor<3x1x70xf32> {
  %w = qdq.load @experts : tensor<4x70x64xf32>
  %chosen = aten.call "index_select"(self = %w, dim = 0, index = %ids) : (tensor<4x70x64xf32>, tensor<3xi64>) -> tensor<3x70x64xf32>
  %t = aten.call "transpose.int"(self = %chosen, dim0 = 1, dim1 = 2) : (tensor<3x70x64xf32>) -> tensor<3x64x70xf32>
  %y = aten.call "bmm"(self = %x, mat2 = %t) : (tensor<3x1x64xf32>, tensor<3x64x70xf32>) -> tensor<3x1x70xf32>
  return %y : tensor<3x1x70xf32>
}

//--- codes.mlir
qdq.global @codes : tensor<4x70x64xi8>
qdq.global @scale : tensor<4x70x1xf32>

func.func @forward(%x: tensor<3x1x64xf32> {qdq.name = "x"}, %ids: tensor<3xi64>) -> tensor<3x1x70xf32> {
  %codes = qdq.load @codes : tensor<4x70x64xi8>
  %scale = qdq.load @scale : tensor<4x70x1xf32>
  %w = qdq.dequantize %codes, %scale format(#qdq.int<8>) block [1, 1, -1]
      : tensor<4x70x64xi8>, tensor<4x70x1xf32> -> tensor<4x70x64xf32>
  %chosen = aten.call "index_select"(self = %w, dim = 0, index = %ids) : (tensor<4x70x64xf32>, tensor<3xi64>) -> tensor<3x70x64xf32>
  %t = aten.call "transpose.int"(self = %chosen, dim0 = 1, dim1 = 2) : (tensor<3x70x64xf32>) -> tensor<3x64x70xf32>
  %y = aten.call "bmm"(self = %x, mat2 = %t) : (tensor<3x1x64xf32>, tensor<3x64x70xf32>) -> tensor<3x1x70xf32>
  return %y : tensor<3x1x70xf32>
}
