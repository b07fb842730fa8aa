qdq.global @fc.weight : tensor<4x8xf32> {qdq.device = #qdq.device<cuda:1>}
qdq.global mutable @range : tensor<2xf32> = dense<[-1.0, 3.0]> : tensor<2xf32>

func.func @per_tensor(%x: tensor<?x8xbf16> {qdq.device = #qdq.device<meta>, qdq.name = "x"})
    -> (tensor<?x8xbf16> {qdq.device = #qdq.device<meta>}) {
  qdq.observe %x into @range : tensor<?x8xbf16>
  %range = qdq.load mutable @range : tensor<2xf32>
  %s, %z = qdq.choose_params %range format(#qdq.int<8, unsigned>) : tensor<2xf32> -> tensor<f32>, tensor<i32>
  %y = qdq.fake_quant %x, %s, %z format(#qdq.int<8, unsigned>) : tensor<?x8xbf16>, tensor<f32>
  %dx = qdq.fake_quant_grad %y at %x, %s format(#qdq.int<2>) : tensor<?x8xbf16>, tensor<f32>
  return %dx : tensor<?x8xbf16>
}

func.func @groups() -> tensor<4x8xf16> {
  %w = qdq.load @fc.weight : tensor<4x8xf32>
  %s = qdq.choose_params %w format(#qdq.int<4>) symmetric block [1, 3] : tensor<4x8xf32> -> tensor<4x3xf32>
  %q = qdq.quantize %w, %s format(#qdq.int<4>) block [1, 3] : tensor<4x8xf32>, tensor<4x3xf32> -> tensor<4x8xi8>
  %r = qdq.dequantize %q, %s format(#qdq.int<4>) block [1, 3] : tensor<4x8xi8>, tensor<4x3xf32> -> tensor<4x8xf16>
  return %r : tensor<4x8xf16>
}

func.func @regions(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = qdq.autocast cuda to f16 -> tensor<8xf32> {
    qdq.autocast cpu off {}
    %moved = qdq.transfer %x : tensor<8xf32> to #qdq.device<cpu>
    qdq.yield %moved : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}

func.func @arguments(%x: tensor<?x8xf32>, %n: index) -> tensor<?x2x4xf32> {
  %y = aten.call "view"(self = %x, size = [%n, 2, -1]) sizes(%n) : (tensor<?x8xf32>, index) -> tensor<?x2x4xf32>
  aten.call "mine::op"(a = none, b = [none, %x], c = [], d = true, e = 0.5, f = "text", g = f16, h = #qdq.device<cpu>) {qdq.module = "a.b"} : (tensor<?x8xf32>) -> ()
  return %y : tensor<?x2x4xf32>
}
