module attributes {qdq.weights = "linear.safetensors"} {
  qdq.global @fc.weight : tensor<2x2xf32>

  func.func @forward(%x: tensor<?x2xf32> {qdq.name = "x"}) -> tensor<?x2xf32> {
    %c0 = arith.constant 0 : index
    %n = tensor.dim %x, %c0 : tensor<?x2xf32>
    %w = qdq.load @fc.weight : tensor<2x2xf32>
    %y = aten.call "linear"(input = %x, weight = %w) sizes(%n) : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
    return %y : tensor<?x2xf32>
  }
}
