func.func @forward(%x: tensor<2x2xf32>, %ids: tensor<2xi64>, %w: tensor<2x2xf32> {qdq.weight = "w"}) -> tensor<2x2xf32> {
  %0 = aten.call "embedding"(weight = %w, indices = %ids) {qdq.module = "embed"} : (tensor<2x2xf32>, tensor<2xi64>) -> tensor<2x2xf32>
  %1 = aten.call "linear"(input = %0, weight = %w) {qdq.module = "layers.1.fc"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %2 = aten.call "linear"(input = %1, weight = %w) {qdq.module = "layers.10.fc"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %3 = aten.call "scaled_dot_product_attention"(query = %2, key = %x, value = %x) {qdq.module = "layers.10.attention"}
      : (tensor<2x2xf32>, tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %4 = aten.call "linear"(input = %3, weight = %w) {qdq.module = "classifier"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %4 : tensor<2x2xf32>
}
