func.func @main(%x: tensor<?x8xf32> {qdq.device = #qdq.device<cuda:0>},
                %w: tensor<4x8xf32> {qdq.device = #qdq.device<cpu>, qdq.weight = "fc.weight"})
    -> tensor<?x4xf32> {
  %0 = tiny.dense %x, %w : (tensor<?x8xf32>, tensor<4x8xf32>) -> tensor<?x4xf32>
  %1 = tiny.relu %0 : (tensor<?x4xf32>) -> tensor<?x4xf32>
  return %1 : tensor<?x4xf32>
}
