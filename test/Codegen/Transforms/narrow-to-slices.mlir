// RUN: quant-opt %s --split-input-file --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-narrow-to-slices | FileCheck %s

// CHECK-LABEL: func @one_token
// CHECK: tensor.extract %arg0[
// CHECK: "reduction"]} ins(%{{.*}}, %arg1 : tensor<2x1x8xf32>, tensor<4x8xf32>)
// CHECK-NOT: tensor<2x9x4xf32>
func.func @one_token(%x: tensor<2x9x8xf32>, %w: tensor<4x8xf32>) -> tensor<2x4xf32> {
  %0 = aten.call "linear"(input = %x, weight = %w) : (tensor<2x9x8xf32>, tensor<4x8xf32>) -> tensor<2x9x4xf32>
  %1 = aten.call "softmax.int"(self = %0, dim = -1) : (tensor<2x9x4xf32>) -> tensor<2x9x4xf32>
  %2 = aten.call "select.int"(self = %1, dim = 1, index = 3) : (tensor<2x9x4xf32>) -> tensor<2x4xf32>
  return %2 : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func @another_reader_needs_all
// CHECK: ins(%arg0 : tensor<2x9xf32>) outs(%{{.*}} : tensor<2x9xf32>)
// CHECK: math.exp
// CHECK-NOT: math.exp
func.func @another_reader_needs_all(%x: tensor<2x9xf32>) -> (tensor<2xf32>, tensor<2x9xf32>) {
  %0 = aten.call "exp"(self = %x) : (tensor<2x9xf32>) -> tensor<2x9xf32>
  %1 = aten.call "select.int"(self = %0, dim = 1, index = 3) : (tensor<2x9xf32>) -> tensor<2xf32>
  return %1, %0 : tensor<2xf32>, tensor<2x9xf32>
}
