// RUN: quant-opt %s --qdq-quantize-state | FileCheck %s

// CHECK: func @step(%{{.*}}: tensor<2x1x4xf32>, %[[CODES:.*]]: tensor<2x?x4xi8> {{.*}}, %[[SCALES:.*]]: tensor<2x?x1xf32>
// CHECK: qdq.quantize
// CHECK: qdq.dequantize %[[CODES]], %[[SCALES]]
// CHECK: return {{.*}} : tensor<2x?x4xf32>, tensor<2x1x4xi8>, tensor<2x1x1xf32>
func.func @step(%key: tensor<2x1x4xf32>, %keys: tensor<2x?x4xf32> {qdq.state = #qdq.state<"keys", axis 1>})
    -> (tensor<2x?x4xf32>, tensor<2x1x4xf32> {qdq.state = #qdq.state<"keys", axis 1>}) {
  %all = tensor.concat dim(1) %keys, %key : (tensor<2x?x4xf32>, tensor<2x1x4xf32>) -> tensor<2x?x4xf32>
  return %all, %key : tensor<2x?x4xf32>, tensor<2x1x4xf32>
}
