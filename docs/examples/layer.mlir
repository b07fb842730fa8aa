// One linear layer and a ReLU, whose input and weight are int8 already.

qdq.global @fc.codes : tensor<64x32xi8> = dense<3> : tensor<64x32xi8>
qdq.global @fc.scale : tensor<f32> = dense<0.5> : tensor<f32>

func.func @main(%x: tensor<?x32xi8>, %x_scale: tensor<f32>) -> tensor<?x64xf32> {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : tensor<?x32xi8>
  %codes = qdq.load @fc.codes : tensor<64x32xi8>
  %w_scale = qdq.load @fc.scale : tensor<f32>
  %w = qdq.dequantize %codes, %w_scale format(#qdq.int<8>) : tensor<64x32xi8>, tensor<f32> -> tensor<64x32xf32>
  %real = qdq.dequantize %x, %x_scale format(#qdq.int<8>) : tensor<?x32xi8>, tensor<f32> -> tensor<?x32xf32>
  %y = aten.call "linear"(input = %real, weight = %w) sizes(%m) : (tensor<?x32xf32>, tensor<64x32xf32>) -> tensor<?x64xf32>
  %z = aten.call "relu"(self = %y) sizes(%m) : (tensor<?x64xf32>) -> tensor<?x64xf32>
  return %z : tensor<?x64xf32>
}
