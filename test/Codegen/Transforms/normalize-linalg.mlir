// RUN: quant-opt %s --split-input-file --qdq-normalize-linalg --verify-diagnostics | FileCheck %s

// CHECK-LABEL: func @sizes_are_checked_once
// CHECK: cf.assert %{{.*}}, "sizes differ"
// CHECK-NOT: cf.assert
// CHECK-NOT: linalg.add
func.func @sizes_are_checked_once(%a: tensor<?xf32>, %b: tensor<?xf32>) -> tensor<?xf32> {
  %0 = linalg.add ins(%a, %b : tensor<?xf32>, tensor<?xf32>) outs(%a : tensor<?xf32>) -> tensor<?xf32>
  %1 = linalg.add ins(%0, %b : tensor<?xf32>, tensor<?xf32>) outs(%0 : tensor<?xf32>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}

// CHECK-LABEL: func @data_movement
// CHECK: cf.assert %{{.*}}, "a slice is out of range"
// CHECK: tensor.extract %arg0
// CHECK: linalg.generic {{.*}} outs(%{{.*}} : tensor<1x6xf32>)
// CHECK: tensor.reshape {{.*}} -> tensor<1x2x3xf32>
func.func @data_movement(%x: tensor<?xf32>) -> tensor<1x2x3xf32> {
  %0 = tensor.extract_slice %x[1] [6] [2] : tensor<?xf32> to tensor<6xf32>
  %1 = tensor.expand_shape %0 [[0, 1]] output_shape [1, 6] : tensor<6xf32> into tensor<1x6xf32>
  %2 = linalg.exp ins(%1 : tensor<1x6xf32>) outs(%1 : tensor<1x6xf32>) -> tensor<1x6xf32>
  %3 = tensor.expand_shape %2 [[0], [1, 2]] output_shape [1, 2, 3] : tensor<1x6xf32> into tensor<1x2x3xf32>
  return %3 : tensor<1x2x3xf32>
}

// -----

// expected-error @+1 {{cannot generate code for 'func.func': its arguments and results have to be ranked tensors of the usual number types}}
func.func @buffers(%x: memref<4xf32>) {
  return
}

// -----

func.func @ordered_reduction(%x: tensor<4xf32>, %init: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{cannot generate code for 'linalg.generic': it is no sum, product, extreme or bitwise reduction}}
  %0 = linalg.reduce { arith.subf } ins(%x : tensor<4xf32>) outs(%init : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}

// -----

func.func @size_from_data(%x: tensor<1xindex>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  // expected-error @+1 {{cannot generate code for 'tensor.extract': a size, an offset or a check depends on its result}}
  %size = tensor.extract %x[%c0] : tensor<1xindex>
  %0 = tensor.empty(%size) : tensor<?xf32>
  return %0 : tensor<?xf32>
}

// -----

// expected-error @+1 {{cannot generate code for 'ml_program.global': it is mutable, but has no first value}}
ml_program.global private mutable @state : tensor<2xf32>
