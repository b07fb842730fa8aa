qdq.global mutable @range : tensor<2xf32>
func.func @forward(%x: tensor<8xf32>, %s: tensor<f32>) {
  qdq.observe %x into @range {qdq.clipping = #qdq.clipping<percentile, 99.9>} : tensor<8xf32>
  qdq.observe %x into @range {qdq.clipping = #qdq.clipping<mse>} : tensor<8xf32>
  qdq.observe %x into @range {qdq.clipping = #qdq.clipping<entropy>} : tensor<8xf32>
  %y = qdq.fake_quant %x, %s format(#qdq.int<4>) {qdq.gptq, qdq.smoothing = #qdq.smoothing<"fc", axis 0, strength 0.5>} : tensor<8xf32>, tensor<f32>
  %z = aten.call "relu"(self = %y) {qdq.layer = {bytes = 4, name = "fc.linear0"}, qdq.skipped = "why"} : (tensor<8xf32>) -> tensor<8xf32>
  return
}
