// RUN: quant-opt %s --qdq-fold-batch-norm | FileCheck %s

#all = affine_map<(m, c) -> (m, c)>
#channel = affine_map<(m, c) -> (c)>
#loops = {indexing_maps = [#all, #channel, #channel, #all], iterator_types = ["parallel", "parallel"]}
!c = tensor<2xf32>
!y = tensor<5x2xf32>

// CHECK: arith.sitofp
// CHECK-NEXT: math.fma
func.func @main(%sums: tensor<5x2xi32>, %input_scale: !c) -> !y {
  %weight_scale = arith.constant dense<[0.1, 0.2]> : !c
  %gain = arith.constant dense<[2.0, 3.0]> : !c
  %shift = arith.constant dense<[-1.0, 1.0]> : !c
  %empty = tensor.empty() : !y
  %real = linalg.generic #loops ins(%sums, %input_scale, %weight_scale : tensor<5x2xi32>, !c, !c) outs(%empty : !y) {
  ^bb0(%sum: i32, %s: f32, %w: f32, %old: f32):
    %scale = arith.mulf %s, %w : f32
    %steps = arith.sitofp %sum : i32 to f32
    %x = arith.mulf %steps, %scale : f32
    linalg.yield %x : f32
  } -> !y
  %y = linalg.generic #loops ins(%real, %gain, %shift : !y, !c, !c) outs(%empty : !y) {
  ^bb0(%x: f32, %g: f32, %h: f32, %old: f32):
    %normal = math.fma %x, %g, %h : f32
    linalg.yield %normal : f32
  } -> !y
  return %y : !y
}
