// RUN: quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices --qdq-normalize-linalg \
// RUN:   --qdq-cuda-assign-devices --qdq-cuda-prepare-matmuls | FileCheck %s

// CHECK-LABEL: func @ready
// CHECK-NOT: linalg.generic
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1 :
func.func @ready(%x: tensor<?x32xi8>, %w: tensor<5x32xi8>, %init: tensor<?x5xi32>) -> tensor<?x5xi32> {
  %y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %w : tensor<?x32xi8>, tensor<5x32xi8>) outs(%init : tensor<?x5xi32>) -> tensor<?x5xi32>
  return %y : tensor<?x5xi32>
}

// CHECK-LABEL: func @padded_and_transposed
// CHECK: linalg.generic {{.*}} ins(%{{.*}}, %{{.*}} : tensor<2x16xf16>, tensor<5x16xf16>)
func.func @padded_and_transposed(%x: tensor<2x9xf16>, %w: tensor<9x5xf16>, %init: tensor<2x5xf32>) -> tensor<2x5xf32> {
  %y = linalg.matmul ins(%x, %w : tensor<2x9xf16>, tensor<9x5xf16>) outs(%init : tensor<2x5xf32>) -> tensor<2x5xf32>
  return %y : tensor<2x5xf32>
}

// CHECK-LABEL: func @zero_points
// CHECK: %[[ROWS:.*]] = linalg.generic {{.*}} ins(%arg0 : tensor<2x16xi8>) outs(%{{.*}} : tensor<2xi32>)
// CHECK: %[[COLUMNS:.*]] = linalg.generic {{.*}} ins(%{{.*}} : tensor<5x16xi8>) outs(%{{.*}} : tensor<5xi32>)
// CHECK: %[[SUMS:.*]] = linalg.generic {{.*}} ins(%arg0, %{{[^,]*}} : tensor<2x16xi8>, tensor<5x16xi8>)
// CHECK: linalg.generic {{.*}} ins(%[[SUMS]], %{{[^,]*}}, %[[COLUMNS]], %{{[^,]*}}, %[[ROWS]] :
func.func @zero_points(%x: tensor<2x16xi8>, %w: tensor<16x5xi8>, %init: tensor<2x5xi32>) -> tensor<2x5xi32> {
  %zx = arith.constant 5 : i32
  %zw = arith.constant -1 : i32
  %y = linalg.quantized_matmul ins(%x, %w, %zx, %zw : tensor<2x16xi8>, tensor<16x5xi8>, i32, i32) outs(%init : tensor<2x5xi32>) -> tensor<2x5xi32>
  return %y : tensor<2x5xi32>
}
