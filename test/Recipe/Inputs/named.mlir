module attributes {qdq.classes = {Embedding = ["embed"], Linear = ["layers.1.fc", "layers.10.fc", "head"], SiLU = ["act"]}} {
  func.func @forward(%ids: tensor<2xi64>, %w: tensor<2x2xf32> {qdq.weight = "w"}) -> tensor<2x2xf32> {
    %0 = aten.call "embedding"(weight = %w, indices = %ids) {qdq.module = "embed", qdq.call = "embed"} : (tensor<2x2xf32>, tensor<2xi64>) -> tensor<2x2xf32>
    %1 = aten.call "linear"(input = %0, weight = %w) {qdq.module = "layers.1.fc", qdq.call = "one"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %2 = aten.call "linear"(input = %1, weight = %w) {qdq.module = "layers.10.fc", qdq.call = "ten"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %3 = aten.call "linear"(input = %2, weight = %w) {qdq.module = "head", qdq.call = "head"} : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    return %3 : tensor<2x2xf32>
  }
}
