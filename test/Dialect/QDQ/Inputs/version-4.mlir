module attributes {qdq.recipe = "base = 'w8a8'"} {
  func.func @forward(%x: tensor<4xf32>) {
    %y = qdq.rotate %x axis 0 size 4 {qdq.folded = "fc.equalization", qdq.methods = "equalized"} : tensor<4xf32>
    %s = qdq.choose_params %y format(#qdq.int<4>) symmetric search block [2] : tensor<4xf32> -> tensor<2xf32>
    %z = aten.call "relu"(self = %y) {qdq.choice = #qdq.choice<rotated, factors [2.0], means [0.5], synthetic true>} : (tensor<4xf32>) -> tensor<4xf32>
    return
  }
}
