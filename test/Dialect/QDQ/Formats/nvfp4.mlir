// NVFP4's two levels of scales.
// The expected values were worked out from the attribute's description.

// RUN: quant-opt %s --emit-bytecode | quant-opt | FileCheck %s --check-prefix=SYNTAX
// RUN: quant-opt %s --qdq-lower-to-linalg | %run_model | FileCheck %s

// SYNTAX: format(#qdq.nvfp4)

// 2688 makes the tensor's scale 1. The second row wants 17, which E4M3 rounds to 16.
// CHECK: output0 {{.*}}: 448 16 0.001953125{{$}}
// CHECK: output1 {{.*}}: 2688 -448 96 24 0 0{{$}}
func.func @model() -> (tensor<3x1xf32>, tensor<3x2xf32>) {
  %x = arith.constant dense<[[2688.0, -500.0], [102.0, 25.0], [0.0, 0.0]]> : tensor<3x2xf32>
  %s = qdq.choose_params %x format(#qdq.nvfp4) symmetric block [1, 2] : tensor<3x2xf32> -> tensor<3x1xf32>
  %y = qdq.fake_quant %x, %s format(#qdq.nvfp4) block [1, 2] : tensor<3x2xf32>, tensor<3x1xf32>
  return %s, %y : tensor<3x1xf32>, tensor<3x2xf32>
}
