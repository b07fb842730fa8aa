// RUN: quant-opt %s --split-input-file --verify-diagnostics --qdq-to-quant | FileCheck %s

// CHECK-LABEL: func @per_layer
// CHECK: %[[Q:.*]] = quant.qcast %arg0 : tensor<?xf32> to tensor<?x!quant.uniform<u8:f32, 5.000000e-01:3>>
// CHECK: %[[CODES:.*]] = quant.scast %[[Q]]
// CHECK: %[[REAL:.*]] = quant.dcast %[[Q]]
// CHECK: return %[[CODES]], %[[REAL]]
func.func @per_layer(%x: tensor<?xf32>) -> (tensor<?xi8>, tensor<?xf32>) {
  %s = arith.constant dense<0.5> : tensor<f32>
  %z = arith.constant dense<3> : tensor<i32>
  %q = qdq.quantize %x, %s, %z format(#qdq.int<8, unsigned>) : tensor<?xf32>, tensor<f32> -> tensor<?xi8>
  %y = qdq.dequantize %q, %s, %z format(#qdq.int<8, unsigned>) : tensor<?xi8>, tensor<f32> -> tensor<?xf32>
  return %q, %y : tensor<?xi8>, tensor<?xf32>
}

// -----

// A weight's codes are stored. The scales are 7.5 / 7.5 and 15 / 7.5.
// CHECK: qdq.global @w.codes : tensor<2x2xi8> = dense<{{\[\[}}7, 3], [-8, 2]]>
// CHECK-NOT: qdq.global
// CHECK-LABEL: func @weight
// CHECK: quant.scast {{.*}} to tensor<2x2x!quant.uniform<i8<-8:7>:f32:0, {1.000000e+00,2.000000e+00}>>
// CHECK: quant.dcast
qdq.global @w : tensor<2x2xf32> = dense<[[7.5, 2.7], [-15.0, 4.0]]> : tensor<2x2xf32>
func.func @weight() -> tensor<2x2xf32> {
  %w = qdq.load @w : tensor<2x2xf32>
  %s = qdq.choose_params %w format(#qdq.int<4>) symmetric block [1, -1] : tensor<2x2xf32> -> tensor<2x1xf32>
  %y = qdq.fake_quant %w, %s format(#qdq.int<4>) block [1, -1] : tensor<2x2xf32>, tensor<2x1xf32>
  return %y : tensor<2x2xf32>
}

// -----

// CHECK-LABEL: func @groups
// CHECK: arith.extf
// CHECK: quant.qcast {{.*}} to tensor<4x!quant.uniform<i8:f32:{0:2}, {1.000000e+00, 2.000000e+00}>>
// CHECK: arith.truncf
func.func @groups(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  %s = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y = qdq.fake_quant %x, %s format(#qdq.int<8>) block [2] : tensor<4xbf16>, tensor<2xf32>
  return %y : tensor<4xbf16>
}

// -----

func.func @short_group(%x: tensor<3xf32>) -> tensor<3xf32> {
  %s = arith.constant dense<[1.0, 2.0]> : tensor<2xf32>
  // expected-error @below {{groups of 2 do not divide axis 0 of 'tensor<3xf32>'}}
  %y = qdq.fake_quant %x, %s format(#qdq.int<8>) block [2] : tensor<3xf32>, tensor<2xf32>
  return %y : tensor<3xf32>
}

// -----

func.func @dynamic(%x: tensor<3xf32>, %s: tensor<f32>) -> tensor<3xf32> {
  // expected-error @below {{its parameters are not constants; use a calibrated recipe}}
  %y = qdq.fake_quant %x, %s format(#qdq.int<8>) : tensor<3xf32>, tensor<f32>
  return %y : tensor<3xf32>
}

// -----

func.func @other_format(%x: tensor<3xf32>, %s: tensor<f32>) -> tensor<3xf32> {
  // expected-error @below {{is no integer format}}
  %y = qdq.fake_quant %x, %s format(#qdq.float<e4m3>) : tensor<3xf32>, tensor<f32>
  return %y : tensor<3xf32>
}

// -----

// The search finds the scales -1 and 2. The first row's codes are then mirrored.
// CHECK: qdq.global @w.codes : tensor<2x2xi8> = dense<{{\[\[}}7, -4], [-8, 3]]>
// CHECK-LABEL: func @searched
// CHECK: !quant.uniform<i8<-8:7>:f32:0, {1.000000e+00:-1,2.000000e+00}>
// CHECK-NOT: qdq.rotate
qdq.global @w : tensor<2x2xf32> = dense<[[8.0, -3.0], [-16.0, 6.0]]> : tensor<2x2xf32>
func.func @searched(%x: tensor<4xf32>) -> (tensor<2x2xf32>, tensor<4xf32>) {
  %w = qdq.load @w : tensor<2x2xf32>
  %s = qdq.choose_params %w format(#qdq.int<4>) symmetric search block [1, -1] : tensor<2x2xf32> -> tensor<2x1xf32>
  %y = qdq.fake_quant %w, %s format(#qdq.int<4>) block [1, -1] : tensor<2x2xf32>, tensor<2x1xf32>
  %rotated = qdq.rotate %x axis 0 size 4 : tensor<4xf32>
  return %y, %rotated : tensor<2x2xf32>, tensor<4xf32>
}
