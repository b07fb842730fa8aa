// RUN: quant-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: func @codes_survive_a_round_trip
// CHECK-NEXT: return %arg0
func.func @codes_survive_a_round_trip(%q: tensor<8xi8>) -> tensor<8xi8> {
  %s = arith.constant dense<0.1> : tensor<f32>
  %z = arith.constant dense<7> : tensor<i32>
  %x = qdq.dequantize %q, %s, %z format(#qdq.int<8>) : tensor<8xi8>, tensor<f32> -> tensor<8xf32>
  %r = qdq.quantize %x, %s, %z format(#qdq.int<8>) : tensor<8xf32>, tensor<f32> -> tensor<8xi8>
  return %r : tensor<8xi8>
}

// bf16 rounds on the way, an unknown scale may be 0, and 4-bit codes in a byte may be clamped.
// CHECK-LABEL: func @round_trips_that_are_not_exact
// CHECK-COUNT-3: qdq.quantize
func.func @round_trips_that_are_not_exact(%q: tensor<8xi8>, %any: tensor<f32>) -> (tensor<8xi8>, tensor<8xi8>, tensor<8xi8>) {
  %s = arith.constant dense<0.1> : tensor<f32>
  %0 = qdq.dequantize %q, %s format(#qdq.int<8>) : tensor<8xi8>, tensor<f32> -> tensor<8xbf16>
  %a = qdq.quantize %0, %s format(#qdq.int<8>) : tensor<8xbf16>, tensor<f32> -> tensor<8xi8>
  %1 = qdq.dequantize %q, %any format(#qdq.int<8>) : tensor<8xi8>, tensor<f32> -> tensor<8xf32>
  %b = qdq.quantize %1, %any format(#qdq.int<8>) : tensor<8xf32>, tensor<f32> -> tensor<8xi8>
  %2 = qdq.dequantize %q, %s format(#qdq.int<4>) : tensor<8xi8>, tensor<f32> -> tensor<8xf32>
  %c = qdq.quantize %2, %s format(#qdq.int<4>) : tensor<8xf32>, tensor<f32> -> tensor<8xi8>
  return %a, %b, %c : tensor<8xi8>, tensor<8xi8>, tensor<8xi8>
}

// CHECK-LABEL: func @rounding_is_never_erased
// CHECK: qdq.quantize
// CHECK: qdq.dequantize
func.func @rounding_is_never_erased(%x: tensor<8xf32>) -> tensor<8xf32> {
  %s = arith.constant dense<0.1> : tensor<f32>
  %q = qdq.quantize %x, %s format(#qdq.int<8>) : tensor<8xf32>, tensor<f32> -> tensor<8xi8>
  %y = qdq.dequantize %q, %s format(#qdq.int<8>) : tensor<8xi8>, tensor<f32> -> tensor<8xf32>
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func @fake_quant_twice_and_zero_point_of_zero
// CHECK: %[[A:.*]] = qdq.fake_quant %arg0, %{{[a-z]+}} format(#qdq.int<8>)
// CHECK-NEXT: qdq.fake_quant %[[A]], %{{[a-z]+}} format(#qdq.int<4>)
func.func @fake_quant_twice_and_zero_point_of_zero(%x: tensor<8xf32>) -> tensor<8xf32> {
  %s = arith.constant dense<0.1> : tensor<f32>
  %z = arith.constant dense<0> : tensor<i32>
  %a = qdq.fake_quant %x, %s, %z format(#qdq.int<8>) : tensor<8xf32>, tensor<f32>
  %b = qdq.fake_quant %a, %s format(#qdq.int<8>) : tensor<8xf32>, tensor<f32>
  %c = qdq.fake_quant %b, %s format(#qdq.int<4>) : tensor<8xf32>, tensor<f32>
  return %c : tensor<8xf32>
}

// CHECK-LABEL: func @transfers
// CHECK-NEXT: %[[META:.*]] = qdq.transfer %arg0 {{.*}}<meta>
// CHECK-NEXT: %[[LOST:.*]] = qdq.transfer %[[META]] {{.*}}<cpu>
// CHECK-NEXT: return %arg0, %[[LOST]]
func.func @transfers(%x: tensor<8xf32> {qdq.device = #qdq.device<cpu>}) -> (tensor<8xf32>, tensor<8xf32>) {
  %gpu = qdq.transfer %x : tensor<8xf32> to #qdq.device<cuda:0>
  %back = qdq.transfer %gpu : tensor<8xf32> to #qdq.device<cpu>
  %meta = qdq.transfer %x : tensor<8xf32> to #qdq.device<meta>
  %lost = qdq.transfer %meta : tensor<8xf32> to #qdq.device<cpu>
  return %back, %lost : tensor<8xf32>, tensor<8xf32>
}

qdq.global mutable @range : tensor<2xf32>

// CHECK-LABEL: func @state_keeps_its_order
// CHECK-NEXT: qdq.load
// CHECK-NEXT: qdq.observe
// CHECK-NEXT: qdq.load
// RUN: quant-opt %s --cse | FileCheck %s --check-prefix=CSE
// CSE-COUNT-2: qdq.load mutable
func.func @state_keeps_its_order(%x: tensor<8xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %before = qdq.load mutable @range : tensor<2xf32>
  qdq.observe %x into @range : tensor<8xf32>
  %after = qdq.load mutable @range : tensor<2xf32>
  return %before, %after : tensor<2xf32>, tensor<2xf32>
}
