// RUN: quant-opt %s --qdq-fold-batch-norm | FileCheck %s

#all = affine_map<(m, c) -> (m, c)>
#row = affine_map<(m, c) -> (m)>
#channel = affine_map<(m, c) -> (c)>
#rescale = {indexing_maps = [#all, #row, #channel, #all], iterator_types = ["parallel", "parallel"]}
#add = {indexing_maps = [#all, #channel, #all], iterator_types = ["parallel", "parallel"]}
#norm = {indexing_maps = [#all, #channel, #channel, #all], iterator_types = ["parallel", "parallel"]}
!c = tensor<2xf32>
!y = tensor<5x2xf32>

// CHECK-LABEL: func @folded
// CHECK-DAG: %[[W:.*]] = arith.constant dense<[1.0
// CHECK-DAG: %[[BIAS:.*]] = arith.constant dense<[3.0
// CHECK-DAG: %[[GAIN:.*]] = arith.constant dense<[5.0
// CHECK-DAG: %[[SHIFT:.*]] = arith.constant dense<[7.0
// CHECK: %[[NEW_SHIFT:.*]] = linalg.generic {{.*}} ins(%[[BIAS]], %[[GAIN]], %[[SHIFT]] :
// CHECK: math.fma
// CHECK: %[[NEW_W:.*]] = linalg.generic {{.*}} ins(%[[W]], %[[GAIN]] :
// CHECK: arith.mulf
// CHECK: %[[Y:.*]] = linalg.generic {{.*}} ins(%arg0, %arg1, %[[NEW_W]], %[[NEW_SHIFT]] :
// CHECK: math.fma
// CHECK-NOT: linalg.generic
// CHECK: return %[[Y]]
func.func @folded(%sums: tensor<5x2xi32>, %s: tensor<5xf32>) -> !y {
  %w = arith.constant dense<[1.0, 2.0]> : !c
  %bias = arith.constant dense<[3.0, 4.0]> : !c
  %gain = arith.constant dense<[5.0, 6.0]> : !c
  %shift = arith.constant dense<[7.0, 8.0]> : !c
  %empty = tensor.empty() : !y
  %real = linalg.generic #rescale ins(%sums, %s, %w : tensor<5x2xi32>, tensor<5xf32>, !c) outs(%empty : !y) {
  ^bb0(%sum: i32, %left: f32, %right: f32, %old: f32):
    %scale = arith.mulf %left, %right : f32
    %steps = arith.sitofp %sum : i32 to f32
    %product = arith.mulf %steps, %scale : f32
    linalg.yield %product : f32
  } -> !y
  %biased = linalg.generic #add ins(%real, %bias : !y, !c) outs(%empty : !y) {
  ^bb0(%x: f32, %b: f32, %old: f32):
    %sum = arith.addf %x, %b : f32
    linalg.yield %sum : f32
  } -> !y
  %y = linalg.generic #norm ins(%biased, %gain, %shift : !y, !c, !c) outs(%empty : !y) {
  ^bb0(%x: f32, %g: f32, %h: f32, %old: f32):
    %sum = math.fma %x, %g, %h : f32
    linalg.yield %sum : f32
  } -> !y
  return %y : !y
}

// The first norm has a batch's statistics. The second is not alone in reading its input.
// CHECK-LABEL: func @kept
// CHECK: %[[FIRST:.*]] = linalg.generic {{.*}} ins(%arg0, %arg1,
// CHECK: linalg.generic {{.*}} ins(%[[FIRST]], %arg2, %arg2 :
// CHECK: %[[SECOND:.*]] = linalg.generic {{.*}} ins(%arg0, %arg1,
// CHECK: linalg.generic {{.*}} ins(%[[SECOND]],
func.func @kept(%sums: tensor<5x2xi32>, %s: tensor<5xf32>, %statistics: !c) -> (!y, !y, !y) {
  %w = arith.constant dense<[1.0, 2.0]> : !c
  %empty = tensor.empty() : !y
  %first = linalg.generic #rescale ins(%sums, %s, %w : tensor<5x2xi32>, tensor<5xf32>, !c) outs(%empty : !y) {
  ^bb0(%sum: i32, %left: f32, %right: f32, %old: f32):
    %scale = arith.mulf %left, %right : f32
    %steps = arith.sitofp %sum : i32 to f32
    %product = arith.mulf %steps, %scale : f32
    linalg.yield %product : f32
  } -> !y
  %varying = linalg.generic #norm ins(%first, %statistics, %statistics : !y, !c, !c) outs(%empty : !y) {
  ^bb0(%x: f32, %g: f32, %h: f32, %old: f32):
    %sum = math.fma %x, %g, %h : f32
    linalg.yield %sum : f32
  } -> !y
  %second = linalg.generic #rescale ins(%sums, %s, %w : tensor<5x2xi32>, tensor<5xf32>, !c) outs(%empty : !y) {
  ^bb0(%sum: i32, %left: f32, %right: f32, %old: f32):
    %scale = arith.mulf %left, %right : f32
    %steps = arith.sitofp %sum : i32 to f32
    %product = arith.mulf %steps, %scale : f32
    linalg.yield %product : f32
  } -> !y
  %shared = linalg.generic #norm ins(%second, %w, %w : !y, !c, !c) outs(%empty : !y) {
  ^bb0(%x: f32, %g: f32, %h: f32, %old: f32):
    %sum = math.fma %x, %g, %h : f32
    linalg.yield %sum : f32
  } -> !y
  return %varying, %second, %shared : !y, !y, !y
}
