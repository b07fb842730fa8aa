// The rotation and the search for scales, as plain loops and as generated kernels.

// RUN: split-file %s %t.parts
// RUN: cat %t.parts/model.mlir %t.parts/main.mlir | quant-opt --qdq-lower-to-linalg | %run_upstream | tr -d ',[]' | FileCheck %s
// RUN: cat %t.parts/model.mlir | %run_model | FileCheck %s

// Half the sum, less the element.
// CHECK: 4 3 2 1
// The first row of the Kronecker square of that matrix.
// CHECK: 1 -1 -1 -1 -1 1 1 1 -1 1 1 1 -1 1 1 1
// Both groups are exact once their greatest magnitude has the code -8.
// CHECK: -1 2

//--- model.mlir
func.func @model() -> (tensor<4xf32>, tensor<16xf32>, tensor<2xf32>) {
  %x = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : tensor<4xf32>
  %short = qdq.rotate %x axis 0 size 4 : tensor<4xf32>
  %outlier = arith.constant dense<[4., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0., 0.]> : tensor<16xf32>
  %long = qdq.rotate %outlier axis 0 size 16 : tensor<16xf32>
  %w = arith.constant dense<[8.0, -4.0, 2.0, 1.0, -16.0, 6.0, 2.0, 0.0]> : tensor<8xf32>
  %scales = qdq.choose_params %w format(#qdq.int<4>) symmetric search block [4] : tensor<8xf32> -> tensor<2xf32>
  return %short, %long, %scales : tensor<4xf32>, tensor<16xf32>, tensor<2xf32>
}

//--- main.mlir
func.func private @printMemrefF32(tensor<*xf32>)

func.func @main() {
  %0:3 = call @model() : () -> (tensor<4xf32>, tensor<16xf32>, tensor<2xf32>)
  %short = tensor.cast %0#0 : tensor<4xf32> to tensor<*xf32>
  %long = tensor.cast %0#1 : tensor<16xf32> to tensor<*xf32>
  %scales = tensor.cast %0#2 : tensor<2xf32> to tensor<*xf32>
  call @printMemrefF32(%short) : (tensor<*xf32>) -> ()
  call @printMemrefF32(%long) : (tensor<*xf32>) -> ()
  call @printMemrefF32(%scales) : (tensor<*xf32>) -> ()
  return
}
