// RUN: quant-opt %s --split-input-file --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-sink-views --mlir-print-local-scope | FileCheck %s

// The two transposes cancel.
// CHECK-LABEL: func @an_op_takes_the_layout_of_its_input
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<2x5x3xf32>) outs(%{{.*}} : tensor<2x5x3xf32>)
// CHECK: math.exp
// CHECK-NOT: tensor<2x3x5xf32>
func.func @an_op_takes_the_layout_of_its_input(%x: tensor<2x5x3xf32>) -> tensor<2x5x3xf32> {
  %0 = aten.call "permute"(self = %x, dims = [0, 2, 1]) : (tensor<2x5x3xf32>) -> tensor<2x3x5xf32>
  %1 = aten.call "exp"(self = %0) : (tensor<2x3x5xf32>) -> tensor<2x3x5xf32>
  %2 = aten.call "permute"(self = %1, dims = [0, 2, 1]) : (tensor<2x3x5xf32>) -> tensor<2x5x3xf32>
  return %2 : tensor<2x5x3xf32>
}

// -----

// CHECK-LABEL: func @an_op_moves_before_a_reshape
// CHECK: math.exp
// CHECK: outs(%{{.*}} : tensor<6x4xf32>)
// CHECK: arith.addf
// CHECK: %[[R:.*]] = tensor.reshape
// CHECK-NEXT: return %[[R]]
func.func @an_op_moves_before_a_reshape(%x: tensor<6x4xf32>, %bias: tensor<4xf32>) -> tensor<2x3x4xf32> {
  %0 = aten.call "exp"(self = %x) : (tensor<6x4xf32>) -> tensor<6x4xf32>
  %1 = aten.call "view"(self = %0, size = [2, 3, 4]) : (tensor<6x4xf32>) -> tensor<2x3x4xf32>
  %2 = aten.call "add.Tensor"(self = %1, other = %bias) : (tensor<2x3x4xf32>, tensor<4xf32>) -> tensor<2x3x4xf32>
  return %2 : tensor<2x3x4xf32>
}

// -----

// CHECK-LABEL: func @not_if_an_operand_has_only_some_of_its_axes
// CHECK: tensor.reshape
// CHECK: arith.addf
func.func @not_if_an_operand_has_only_some_of_its_axes(%x: tensor<6x4xf32>, %bias: tensor<3x4xf32>) -> tensor<2x3x4xf32> {
  %0 = aten.call "exp"(self = %x) : (tensor<6x4xf32>) -> tensor<6x4xf32>
  %1 = aten.call "view"(self = %0, size = [2, 3, 4]) : (tensor<6x4xf32>) -> tensor<2x3x4xf32>
  %2 = aten.call "add.Tensor"(self = %1, other = %bias) : (tensor<2x3x4xf32>, tensor<3x4xf32>) -> tensor<2x3x4xf32>
  return %2 : tensor<2x3x4xf32>
}

// -----

// CHECK-LABEL: func @repeated_rows_are_computed_once
// CHECK-NOT: tensor.reshape
// CHECK: outs(%{{.*}} : tensor<2x4xf32>)
// CHECK: math.exp
// CHECK: (d0 floordiv 3, d1)
func.func @repeated_rows_are_computed_once(%x: tensor<2x1x4xf32>) -> tensor<6x4xf32> {
  %0 = aten.call "expand"(self = %x, size = [2, 3, 4]) : (tensor<2x1x4xf32>) -> tensor<2x3x4xf32>
  %1 = aten.call "reshape"(self = %0, shape = [6, 4]) : (tensor<2x3x4xf32>) -> tensor<6x4xf32>
  %2 = aten.call "exp"(self = %1) : (tensor<6x4xf32>) -> tensor<6x4xf32>
  return %2 : tensor<6x4xf32>
}
