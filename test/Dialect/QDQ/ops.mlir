// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --mlir-print-op-generic | quant-opt | FileCheck %s
// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s

// CHECK: qdq.global @fc.weight : tensor<4x8xf32> {qdq.device = #qdq.device<cuda:1>}
qdq.global @fc.weight : tensor<4x8xf32> {qdq.device = #qdq.device<cuda:1>}
// CHECK: qdq.global mutable @range : tensor<2xf32> = dense<[-1.000000e+00, 3.000000e+00]>
qdq.global mutable @range : tensor<2xf32> = dense<[-1.0, 3.0]> : tensor<2xf32>

// CHECK-LABEL: func @per_tensor
// CHECK-SAME: (%[[X:.*]]: tensor<?x8xbf16> {qdq.device = #qdq.device<meta>, qdq.name = "x"})
func.func @per_tensor(%x: tensor<?x8xbf16> {qdq.device = #qdq.device<meta>, qdq.name = "x"})
    -> (tensor<?x8xbf16> {qdq.device = #qdq.device<meta>}) {
  // CHECK: qdq.observe %[[X]] into @range : tensor<?x8xbf16>
  qdq.observe %x into @range : tensor<?x8xbf16>
  // CHECK: %[[R:.*]] = qdq.load mutable @range : tensor<2xf32>
  %range = qdq.load mutable @range : tensor<2xf32>
  // CHECK: %[[S:.*]], %[[Z:.*]] = qdq.choose_params %[[R]] format(#qdq.int<8, unsigned>) : tensor<2xf32> -> tensor<f32>, tensor<i32>
  %s, %z = qdq.choose_params %range format(#qdq.int<8, unsigned>) : tensor<2xf32> -> tensor<f32>, tensor<i32>
  // CHECK: %[[Y:.*]] = qdq.fake_quant %[[X]], %[[S]], %[[Z]] format(#qdq.int<8, unsigned>) : tensor<?x8xbf16>, tensor<f32>
  %y = qdq.fake_quant %x, %s, %z format(#qdq.int<8, unsigned>) : tensor<?x8xbf16>, tensor<f32>
  // CHECK: qdq.fake_quant_grad %[[Y]] at %[[X]], %[[S]] format(#qdq.int<2>) : tensor<?x8xbf16>, tensor<f32>
  %dx = qdq.fake_quant_grad %y at %x, %s format(#qdq.int<2>) : tensor<?x8xbf16>, tensor<f32>
  return %dx : tensor<?x8xbf16>
}

// CHECK-LABEL: func @groups
func.func @groups() -> tensor<4x8xf16> {
  %w = qdq.load @fc.weight : tensor<4x8xf32>
  // CHECK: qdq.choose_params %{{.*}} format(#qdq.int<4>) symmetric block [1, 3] : tensor<4x8xf32> -> tensor<4x3xf32>
  %s = qdq.choose_params %w format(#qdq.int<4>) symmetric block [1, 3] : tensor<4x8xf32> -> tensor<4x3xf32>
  // CHECK: qdq.quantize %{{.*}} format(#qdq.int<4>) block [1, 3] : tensor<4x8xf32>, tensor<4x3xf32> -> tensor<4x8xi8>
  %q = qdq.quantize %w, %s format(#qdq.int<4>) block [1, 3] : tensor<4x8xf32>, tensor<4x3xf32> -> tensor<4x8xi8>
  // CHECK: qdq.dequantize %{{.*}} format(#qdq.int<4>) block [1, 3] : tensor<4x8xi8>, tensor<4x3xf32> -> tensor<4x8xf16>
  %r = qdq.dequantize %q, %s format(#qdq.int<4>) block [1, 3] : tensor<4x8xi8>, tensor<4x3xf32> -> tensor<4x8xf16>
  return %r : tensor<4x8xf16>
}

// CHECK-LABEL: func @regions
func.func @regions(%x: tensor<8xf32>) -> tensor<8xf32> {
  // CHECK: qdq.autocast cuda to f16 -> tensor<8xf32> {
  %y = qdq.autocast cuda to f16 -> tensor<8xf32> {
    // CHECK: qdq.autocast cpu off {
    qdq.autocast cpu off {}
    // CHECK: qdq.transfer %{{.*}} : tensor<8xf32> to #qdq.device<cpu>
    %moved = qdq.transfer %x : tensor<8xf32> to #qdq.device<cpu>
    qdq.yield %moved : tensor<8xf32>
  }
  return %y : tensor<8xf32>
}

// CHECK-LABEL: func @methods
// CHECK: qdq.rotate %arg0 axis 1 size 16 {qdq.choice = #qdq.choice<wide, factors [2.000000e+00], means [-1.000000e+00]>} : tensor<?x32xf32>
// CHECK: format(#qdq.int<4>) symmetric search block [1, 8]
func.func @methods(%x: tensor<?x32xf32>) {
  %y = qdq.rotate %x axis 1 size 16 {qdq.choice = #qdq.choice<wide, factors [2.0], means [-1.0]>} : tensor<?x32xf32>
  %s = qdq.choose_params %y format(#qdq.int<4>) symmetric search block [1, 8] : tensor<?x32xf32> -> tensor<?x4xf32>
  return
}
