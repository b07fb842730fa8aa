// Lowerings that loop, as upstream's plain loops and as kernels for the CPU and for a GPU.

// RUN: split-file %s %t
// RUN: cat %t/model.mlir %t/main.mlir | quant-opt --qdq-lower-to-linalg | %run_upstream | tr -d ',[]' | FileCheck %s
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg | %run_model | FileCheck %s
// RUN: quant-compile %t/model.mlir --target cuda -o %t.gpu
// RUN: quant-run %t.gpu --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// RUN: quant-opt %t/model.mlir --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-form-kernels | FileCheck %s --check-prefix=IR

// CHECK: 21 2 43
// CHECK: 2 0 2

// IR: %[[COPY:.*]] = qdq_kernel.launch @elementwise
// IR: qdq_kernel.launch @scatter_{{.*}} in_place {{.*}} outs(%[[COPY]] :

//--- model.mlir
func.func @model() -> (tensor<3xf32>, tensor<3xi64>) {
  %x = arith.constant dense<[1.0, 2.0, 3.0]> : tensor<3xf32>
  %index = arith.constant dense<[2, 0, 2]> : tensor<3xi64>
  %source = arith.constant dense<[10.0, 20.0, 30.0]> : tensor<3xf32>
  %sums = aten.call "index_add"(self = %x, dim = 0, index = %index, source = %source)
      : (tensor<3xf32>, tensor<3xi64>, tensor<3xf32>) -> tensor<3xf32>
  %bounds = arith.constant dense<[3.0, 20.0, 43.0, 50.0]> : tensor<4xf32>
  %buckets = aten.call "bucketize.Tensor"(self = %sums, boundaries = %bounds) : (tensor<3xf32>, tensor<4xf32>) -> tensor<3xi64>
  return %sums, %buckets : tensor<3xf32>, tensor<3xi64>
}

//--- main.mlir
func.func private @printMemrefF32(tensor<*xf32>)
func.func private @printMemrefI64(tensor<*xi64>)

func.func @main() {
  %r:2 = call @model() : () -> (tensor<3xf32>, tensor<3xi64>)
  %0 = tensor.cast %r#0 : tensor<3xf32> to tensor<*xf32>
  call @printMemrefF32(%0) : (tensor<*xf32>) -> ()
  %1 = tensor.cast %r#1 : tensor<3xi64> to tensor<*xi64>
  call @printMemrefI64(%1) : (tensor<*xi64>) -> ()
  return
}
