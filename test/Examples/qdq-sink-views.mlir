// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-sink-views | FileCheck %s

// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<5x3xf32>) outs(%{{.*}} : tensor<5x3xf32>)
// CHECK: math.exp
func.func @main(%x: tensor<5x3xf32>) -> tensor<5x3xf32> {
  %0 = aten.call "t"(self = %x) : (tensor<5x3xf32>) -> tensor<3x5xf32>
  %1 = math.exp %0 : tensor<3x5xf32>
  %2 = aten.call "t"(self = %1) : (tensor<3x5xf32>) -> tensor<5x3xf32>
  return %2 : tensor<5x3xf32>
}
