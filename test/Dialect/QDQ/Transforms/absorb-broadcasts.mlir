// RUN: quant-opt %s --split-input-file --qdq-absorb-broadcasts | FileCheck %s

// CHECK: #[[WEIGHT:.*]] = affine_map<(d0, d1, d2, d3) -> (d2, d3)>
// CHECK-LABEL: func @linalg
// CHECK-NOT: linalg.transpose
// CHECK-NOT: linalg.broadcast
// CHECK: linalg.generic {indexing_maps = [#{{.*}}, #[[WEIGHT]], #{{.*}} ins(%arg0, %arg1 :
func.func @linalg(%x: tensor<?x3x8xf32>, %w: tensor<4x8xf32> {qdq.weight = "w"},
                  %init: tensor<?x3x4xf32>, %n: index) -> tensor<?x3x4xf32> {
  %e = tensor.empty() : tensor<8x4xf32>
  %t = linalg.transpose ins(%w : tensor<4x8xf32>) outs(%e : tensor<8x4xf32>) permutation = [1, 0]
  %f = tensor.empty(%n) : tensor<?x8x4xf32>
  %b = linalg.broadcast ins(%t : tensor<8x4xf32>) outs(%f : tensor<?x8x4xf32>) dimensions = [0]
  %y = linalg.batch_matmul ins(%x, %b : tensor<?x3x8xf32>, tensor<?x8x4xf32>) outs(%init : tensor<?x3x4xf32>) -> tensor<?x3x4xf32>
  return %y : tensor<?x3x4xf32>
}

// -----

// The batch axes are merged after the broadcast, and autocast has cast the copies.
// CHECK-LABEL: func @merged
// CHECK: %[[W:.*]] = arith.truncf %arg1 {qdq.implicit_cast} : tensor<8x4xf32> to tensor<8x4xbf16>
// CHECK: linalg.generic {{.*}} ins(%arg0, %[[W]] :
func.func @merged(%x: tensor<6x3x8xbf16>, %w: tensor<8x4xf32> {qdq.weight = "w"},
                  %init: tensor<6x3x4xbf16>) -> tensor<6x3x4xbf16> {
  %e = tensor.empty() : tensor<2x3x8x4xf32>
  %b = linalg.broadcast ins(%w : tensor<8x4xf32>) outs(%e : tensor<2x3x8x4xf32>) dimensions = [0, 1]
  %c = tensor.collapse_shape %b [[0, 1], [2], [3]] : tensor<2x3x8x4xf32> into tensor<6x8x4xf32>
  %h = arith.truncf %c {qdq.implicit_cast} : tensor<6x8x4xf32> to tensor<6x8x4xbf16>
  %y = linalg.batch_matmul ins(%x, %h : tensor<6x3x8xbf16>, tensor<6x8x4xbf16>) outs(%init : tensor<6x3x4xbf16>) -> tensor<6x3x4xbf16>
  return %y : tensor<6x3x4xbf16>
}

// -----

// CHECK-LABEL: func @tosa
// CHECK-NOT: tosa.tile
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @tosa(%x: tensor<2x3x8xf32>, %w: tensor<1x4x8xf32> {qdq.weight = "w"}) -> tensor<2x3x4xf32> {
  %zero = "tosa.const"() {values = dense<0.0> : tensor<1xf32>} : () -> tensor<1xf32>
  %times = tosa.const_shape {values = dense<[2, 1, 1]> : tensor<3xindex>} : () -> !tosa.shape<3>
  %t = tosa.transpose %w {perms = array<i32: 0, 2, 1>} : (tensor<1x4x8xf32>) -> tensor<1x8x4xf32>
  %b = tosa.tile %t, %times : (tensor<1x8x4xf32>, !tosa.shape<3>) -> tensor<2x8x4xf32>
  %y = tosa.matmul %x, %b, %zero, %zero : (tensor<2x3x8xf32>, tensor<2x8x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}

// -----

// Neither an activation, nor a weight that repeats along the sum.
// CHECK-LABEL: func @stays
// CHECK-COUNT-2: linalg.matmul
func.func @stays(%x: tensor<8xf32>, %w: tensor<8xf32> {qdq.weight = "w"}, %init: tensor<8x8xf32>) -> tensor<8x8xf32> {
  %a = linalg.broadcast ins(%x : tensor<8xf32>) outs(%init : tensor<8x8xf32>) dimensions = [0]
  %b = linalg.broadcast ins(%w : tensor<8xf32>) outs(%init : tensor<8x8xf32>) dimensions = [0]
  %y = linalg.matmul ins(%a, %init : tensor<8x8xf32>, tensor<8x8xf32>) outs(%init : tensor<8x8xf32>) -> tensor<8x8xf32>
  %z = linalg.matmul ins(%y, %b : tensor<8x8xf32>, tensor<8x8xf32>) outs(%init : tensor<8x8xf32>) -> tensor<8x8xf32>
  return %z : tensor<8x8xf32>
}
