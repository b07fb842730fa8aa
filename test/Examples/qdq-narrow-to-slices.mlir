// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg \
// RUN:   --qdq-narrow-to-slices | FileCheck %s

// CHECK: outs(%{{.*}} : tensor<1x8xf32>)
// CHECK: math.exp
func.func @main(%x: tensor<9x8xf32>) -> tensor<8xf32> {
  %all = math.exp %x : tensor<9x8xf32>
  %row = aten.call "select.int"(self = %all, dim = 0, index = 3) : (tensor<9x8xf32>) -> tensor<8xf32>
  return %row : tensor<8xf32>
}
