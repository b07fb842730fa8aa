// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w8a8.toml -o %t
// RUN: FileCheck %s < %t
// RUN: quant-opt %t --qdq-insert-fake-quant=recipe=%stated/w8a8.toml | diff - %t

// CHECK-LABEL: func @matmul
// CHECK-DAG: %[[W:.*]] = qdq.fake_quant %arg1, %{{.*}} format(#qdq.int<8>) block [-1, 1] {qdq.device = #qdq.device<cpu>}
// CHECK-DAG: %[[X:.*]] = qdq.fake_quant %arg0, {{.*}} format(#qdq.int<8, unsigned>) {qdq.device = #qdq.device<cuda:0>}
// CHECK: linalg.matmul ins(%[[X]], %[[W]] : {{.*}}) outs(%arg2
func.func @matmul(%x: tensor<?x8xf32> {qdq.device = #qdq.device<cuda:0>},
                  %w: tensor<8x4xf32> {qdq.device = #qdq.device<cpu>, qdq.weight = "fc.weight"},
                  %init: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = linalg.matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x4xf32>) outs(%init : tensor<?x4xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK-LABEL: func @generic_with_a_constant
// CHECK: %[[C:.*]] = arith.constant
// CHECK: qdq.fake_quant %[[C]], %{{.*}} format(#qdq.int<8>) block [1, -1]
func.func @generic_with_a_constant(%x: tensor<3x2xf16>, %init: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %w = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf16>
  %y = linalg.generic {
      indexing_maps = [affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (m, n)>],
      iterator_types = ["parallel", "parallel", "reduction"]}
      ins(%w, %x : tensor<2x2xf16>, tensor<3x2xf16>) outs(%init : tensor<3x2xf32>) {
  ^bb0(%a: f16, %b: f16, %sum: f32):
    %0 = arith.extf %a : f16 to f32
    %1 = arith.extf %b : f16 to f32
    %2 = arith.mulf %1, %0 : f32
    %3 = arith.addf %2, %sum : f32
    linalg.yield %3 : f32
  } -> tensor<3x2xf32>
  return %y : tensor<3x2xf32>
}

// CHECK-LABEL: func @two_activations
// CHECK-COUNT-2: qdq.observe
func.func @two_activations(%a: tensor<2x3x3xf32>, %b: tensor<2x3x3xf32>) -> tensor<2x3x3xf32> {
  %y = linalg.batch_matmul ins(%a, %b : tensor<2x3x3xf32>, tensor<2x3x3xf32>) outs(%a : tensor<2x3x3xf32>) -> tensor<2x3x3xf32>
  return %y : tensor<2x3x3xf32>
}

// CHECK-LABEL: func @embedding
// CHECK: %[[T:.*]] = qdq.fake_quant %arg1, %{{.*}} format(#qdq.int<8>) block [1, -1]
// CHECK: tensor.extract %[[T]]
// RUN: quant-opt %t --qdq-convert 2>/dev/null | FileCheck %s --check-prefix=CONVERT
// CONVERT-LABEL: func @embedding
// CONVERT: tensor.extract %{{.*}} : tensor<9x4xi8>
// CONVERT: tensor.extract %{{.*}} : tensor<9x1xf32>
// CONVERT: qdq.dequantize {{.*}} : tensor<3x4xi8>, tensor<3x1xf32> -> tensor<3x4xf32>
func.func @embedding(%ids: tensor<3xindex>, %table: tensor<9x4xf32> {qdq.weight = "table"}) -> tensor<3x4xf32> {
  %init = tensor.empty() : tensor<3x4xf32>
  %y = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
      ins(%ids : tensor<3xindex>) outs(%init : tensor<3x4xf32>) {
  ^bb0(%id: index, %out: f32):
    %j = linalg.index 1 : index
    %0 = tensor.extract %table[%id, %j] : tensor<9x4xf32>
    linalg.yield %0 : f32
  } -> tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}

// CHECK-LABEL: func @no_sum_of_products
// CHECK-NOT: qdq.
func.func @no_sum_of_products(%a: tensor<4xf32>, %init: tensor<f32>) -> tensor<f32> {
  %y = linalg.generic {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>], iterator_types = ["reduction"]}
      ins(%a, %a : tensor<4xf32>, tensor<4xf32>) outs(%init : tensor<f32>) {
  ^bb0(%x: f32, %y: f32, %max: f32):
    %0 = arith.mulf %x, %y : f32
    %1 = arith.maximumf %0, %max : f32
    linalg.yield %1 : f32
  } -> tensor<f32>
  return %y : tensor<f32>
}
