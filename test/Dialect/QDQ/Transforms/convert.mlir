// RUN: quant-opt %s --split-input-file --qdq-convert --verify-diagnostics | FileCheck %s --implicit-check-not=qdq.fake_quant --implicit-check-not=qdq.observe

// CHECK: qdq.global @range : tensor<2xf32> = dense<[-1.000000e+00, 3.000000e+00]>
qdq.global mutable @range : tensor<2xf32> = dense<[-1.0, 3.0]> : tensor<2xf32>

// CHECK-LABEL: func @linear
// CHECK: %[[S:.*]], %[[Z:.*]] = qdq.choose_params
// CHECK: %[[ROW_SCALES:.*]] = linalg.generic {{.*}} ins(%[[S]], %{{.*}} : tensor<f32>, tensor<2x1xf32>)
// CHECK: %[[ROW_ZEROS:.*]] = linalg.generic {{.*}} ins(%[[Z]], %{{.*}} : tensor<i32>, tensor<2x1xf32>)
// CHECK: %[[X:.*]] = qdq.quantize %arg0, %[[S]], %[[Z]] format(#qdq.int<8, unsigned>) {qdq.device = #qdq.device<cpu>}
// CHECK: %[[W:.*]] = qdq.quantize %arg1, %arg2
// CHECK-NOT: qdq.dequantize
// CHECK: %[[SUM:.*]] = linalg.generic {{.*}} ins(%[[X]], %[[ROW_ZEROS]], %[[W]] : {{.*}}) outs(%{{.*}} : tensor<2x4xi32>)
// CHECK: arith.extui
// CHECK-NEXT: arith.subi
// CHECK-NEXT: arith.extsi
// CHECK: %[[REAL:.*]] = linalg.generic {{.*}} ins(%[[SUM]], %[[ROW_SCALES]], %arg2 :
// CHECK: aten.call "add.Tensor"(self = %[[REAL]], other = %arg3)
func.func @linear(%x: tensor<2x8xf32>, %w: tensor<4x8xf32> {qdq.weight = "w"}, %ws: tensor<4x1xf32>, %b: tensor<4xf32>) -> tensor<2x4xf32> {
  qdq.observe %x into @range : tensor<2x8xf32>
  %range = qdq.load mutable @range : tensor<2xf32>
  %s, %z = qdq.choose_params %range format(#qdq.int<8, unsigned>) : tensor<2xf32> -> tensor<f32>, tensor<i32>
  %fx = qdq.fake_quant %x, %s, %z format(#qdq.int<8, unsigned>) {qdq.device = #qdq.device<cpu>} : tensor<2x8xf32>, tensor<f32>
  %fw = qdq.fake_quant %w, %ws format(#qdq.int<8>) block [1, -1] : tensor<4x8xf32>, tensor<4x1xf32>
  %y = aten.call "linear"(input = %fx, weight = %fw, bias = %b) : (tensor<2x8xf32>, tensor<4x8xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func @scales_along_the_sum_stay_in_float
// CHECK: %[[X:.*]] = qdq.dequantize
// CHECK: "mm"(self = %[[X]], mat2 = %[[X]])
func.func @scales_along_the_sum_stay_in_float(%x: tensor<4x4xf32>, %s: tensor<4x1xf32>) -> tensor<4x4xf32> {
  %f = qdq.fake_quant %x, %s format(#qdq.int<8>) block [1, -1] : tensor<4x4xf32>, tensor<4x1xf32>
  %y = aten.call "mm"(self = %f, mat2 = %f) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// 255 * 255 * 33025 is the last such product below 2^31.
// CHECK-LABEL: func @sums_that_might_overflow
// CHECK: outs(%{{.*}} : tensor<i32>)
// CHECK: aten.call "dot"{{.*}}tensor<33026xf32>
// CHECK: arith.constant 33025 : index
// CHECK: cf.assert %{{.*}}, "the sum in module 'm' has too many terms to be exact in 32 bits"
func.func @sums_that_might_overflow(%a: tensor<33025xf32>, %b: tensor<33026xf32>, %c: tensor<?xf32>, %s: tensor<f32>, %z: tensor<i32>)
    -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %fa = qdq.fake_quant %a, %s, %z format(#qdq.int<8>) : tensor<33025xf32>, tensor<f32>
  %0 = aten.call "dot"(self = %fa, tensor = %fa) : (tensor<33025xf32>, tensor<33025xf32>) -> tensor<f32>
  %fb = qdq.fake_quant %b, %s, %z format(#qdq.int<8>) : tensor<33026xf32>, tensor<f32>
  %1 = aten.call "dot"(self = %fb, tensor = %fb) : (tensor<33026xf32>, tensor<33026xf32>) -> tensor<f32>
  %fc = qdq.fake_quant %c, %s, %z format(#qdq.int<8>) : tensor<?xf32>, tensor<f32>
  %2 = aten.call "dot"(self = %fc, tensor = %fc) {qdq.module = "m"} : (tensor<?xf32>, tensor<?xf32>) -> tensor<f32>
  return %0, %1, %2 : tensor<f32>, tensor<f32>, tensor<f32>
}

// CHECK-LABEL: func @embedding
// CHECK: %[[Q:.*]] = qdq.quantize
// CHECK: %[[ROWS:.*]] = aten.call "embedding"(weight = %[[Q]], indices = %arg2)
// CHECK: %[[S:.*]] = aten.call "embedding"(weight = %arg1, indices = %arg2)
// CHECK: qdq.dequantize %[[ROWS]], %[[S]] format(#qdq.int<8>) block [1, 1, -1]
func.func @embedding(%w: tensor<9x4xf32> {qdq.weight = "w"}, %s: tensor<9x1xf32>, %ids: tensor<2x3xi64>) -> tensor<2x3x4xf32> {
  %f = qdq.fake_quant %w, %s format(#qdq.int<8>) block [1, -1] : tensor<9x4xf32>, tensor<9x1xf32>
  %y = aten.call "embedding"(weight = %f, indices = %ids) : (tensor<9x4xf32>, tensor<2x3xi64>) -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}

// -----

// CHECK: qdq.global @uncalibrated : tensor<2xf32>{{$}}
// expected-warning @+1 {{ranges that were never calibrated are left without a value: 'uncalibrated', 1 in all; run qdq-calibrate first}}
qdq.global mutable @uncalibrated : tensor<2xf32> = dense<[0x7F800000, 0xFF800000]> : tensor<2xf32>
