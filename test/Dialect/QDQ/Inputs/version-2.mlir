func.func @forward(%x: tensor<8xf32>, %s: tensor<f32>, %q: tensor<8xi8>) {
  %y0 = qdq.fake_quant %x, %s format(#qdq.int<4>) : tensor<8xf32>, tensor<f32>
  %y1 = qdq.fake_quant %x, %s format(#qdq.float<e4m3>) : tensor<8xf32>, tensor<f32>
  %y2 = qdq.fake_quant %x, %s format(#qdq.table<nf4>) : tensor<8xf32>, tensor<f32>
  %y3 = qdq.fake_quant %x, %s format(#qdq.mx<e2m1>) : tensor<8xf32>, tensor<f32>
  %y4 = qdq.fake_quant %x, %s format(#qdq.e8m0) : tensor<8xf32>, tensor<f32>
  %y5 = qdq.fake_quant %x, %s format(#qdq.fixed<1, 2, 3, round = trn, overflow = wrap, straight = true>) : tensor<8xf32>, tensor<f32>
  %y6 = qdq.fake_quant %x, %s format(#qdq.hgq<1, 0, 7, overflow = sat_sym>) : tensor<8xf32>, tensor<f32>
  %y7 = qdq.fake_quant %x, %s format(#qdq.fsq<[2, 4], symmetric = true>) : tensor<8xf32>, tensor<f32>
  %y8 = qdq.fake_quant %x, %s format(#qdq.lfq<4, 0.5>) : tensor<8xf32>, tensor<f32>
  %y9 = qdq.fake_quant %x, %s format(#qdq.minifloat<ieee, 8, 4, 7>) : tensor<8xf32>, tensor<f32>
  %y10 = qdq.fake_quant %x, %s format(#qdq.log<4>) : tensor<8xf32>, tensor<f32>
  %y11 = qdq.fake_quant %x, %s format(#qdq.block<fp, 12, 8>) : tensor<8xf32>, tensor<f32>
  %y12 = qdq.fake_quant %x, %s format(#qdq.binary<bipolar = true>) : tensor<8xf32>, tensor<f32>
  %y13 = qdq.fake_quant %x, %s format(#qdq.ternary<scaled = true>) : tensor<8xf32>, tensor<f32>
  %w = qdq.fake_quant_widths %x, %s, %s, %s format(#qdq.hgq<1, 0, 7>) : tensor<8xf32>, tensor<f32>
  %bytes = qdq.pack %q format(#qdq.int<3>) axis 0 : tensor<8xi8> -> tensor<3xi8>
  %codes = qdq.unpack %bytes format(#qdq.int<3>) axis 0 : tensor<3xi8> -> tensor<8xi8>
  return
}
