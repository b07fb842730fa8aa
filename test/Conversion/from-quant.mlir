// RUN: quant-opt %s --split-input-file --verify-diagnostics --qdq-from-quant | FileCheck %s --implicit-check-not='quant.'

!q = !quant.uniform<u8:f32, 0.5:3>
// CHECK-LABEL: func @per_layer(%arg0: tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?x4xi8>)
// CHECK-DAG: %[[SCALE:.*]] = arith.constant dense<5.000000e-01> : tensor<f32>
// CHECK-DAG: %[[ZERO:.*]] = arith.constant dense<3> : tensor<i32>
// CHECK: %[[CODES:.*]] = qdq.quantize %arg0, %[[SCALE]], %[[ZERO]] format(#qdq.int<8, unsigned>)
// CHECK: %[[REAL:.*]] = qdq.dequantize %[[CODES]]
// CHECK: return %[[REAL]], %[[CODES]]
func.func @per_layer(%x: tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?x4x!q>) {
  %q = quant.qcast %x : tensor<?x4xf32> to tensor<?x4x!q>
  %y = quant.dcast %q : tensor<?x4x!q> to tensor<?x4xf32>
  return %y, %q : tensor<?x4xf32>, tensor<?x4x!q>
}

// -----

!q = !quant.uniform<i4:bf16:1, {0.5, 2.0}>
// CHECK-LABEL: func @per_axis(%arg0: tensor<?x2xi4>)
// CHECK: %[[SCALE:.*]] = arith.constant dense<{{.*}}5.000000e-01, 2.000000e+00]]> : tensor<1x2xf32>
// CHECK: %[[CODES:.*]] = arith.extsi %arg0 : tensor<?x2xi4> to tensor<?x2xi8>
// CHECK: qdq.dequantize %[[CODES]], %[[SCALE]] format(#qdq.int<4>) block [-1, 1] {{.*}} -> tensor<?x2xbf16>
func.func @per_axis(%x: tensor<?x2xi4>) -> tensor<?x2xbf16> {
  %q = quant.scast %x : tensor<?x2xi4> to tensor<?x2x!q>
  %y = quant.dcast %q : tensor<?x2x!q> to tensor<?x2xbf16>
  return %y : tensor<?x2xbf16>
}

// -----

!q = !quant.uniform<i8:f32:{0:1, 1:2}, {{1.0:1, 2.0}, {3.0, 4.0:-2}}>
// CHECK-LABEL: func @sub_channel
// CHECK: arith.constant dense<{{\[\[}}1, 0], [0, -2]]> : tensor<2x2xi32>
// CHECK: qdq.quantize {{.*}} block [1, 2]
func.func @sub_channel(%x: tensor<2x4xf32>) -> tensor<2x4x!q> {
  %q = quant.qcast %x : tensor<2x4xf32> to tensor<2x4x!q>
  return %q : tensor<2x4x!q>
}

// -----

func.func @wide(%x: tensor<4xf32>) {
  // expected-error @below {{QDQ encodes in at most 8 bits}}
  %q = quant.qcast %x : tensor<4xf32> to tensor<4x!quant.uniform<i16:f32, 0.5>>
  return
}

// -----

func.func @double(%x: tensor<4xf64>) {
  // expected-error @below {{it expresses neither f32, bf16 nor f16}}
  %q = quant.qcast %x : tensor<4xf64> to tensor<4x!quant.uniform<i8:f64, 0.5>>
  return
}

// -----

func.func @unranked(%x: tensor<*xf32>) {
  // expected-error @below {{its tensor has no rank}}
  %q = quant.qcast %x : tensor<*xf32> to tensor<*x!quant.uniform<i8:f32, 0.5>>
  return
}

// -----

!q = !quant.uniform<i8:f32, 0.5>
func.func @computes(%x: tensor<4x!q>) -> tensor<4x!q> {
  // expected-error @below {{'tosa.abs' computes on it}}
  %y = tosa.abs %x : (tensor<4x!q>) -> tensor<4x!q>
  return %y : tensor<4x!q>
}
