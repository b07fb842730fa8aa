// A lookup-free quantizer casts to f32, and feeds an f16 codebook and a bf16
// projection: "mat1 and mat2 must have the same dtype".

// RUN: quant-opt %s --qdq-verify-dtypes --verify-diagnostics
// RUN: quant-opt %s --qdq-autocast=dtype=bf16 --qdq-verify-dtypes | FileCheck %s

// Inside the island the codebook is widened; at its border the codes are rounded.
// CHECK: %[[BOOK:.*]] = arith.extf {{.*}} : tensor<4x16xf16> to tensor<4x16xf32>
// CHECK: qdq.autocast cpu off
// CHECK: "matmul"({{.*}}other = %[[BOOK]]) {{.*}} -> tensor<2x16xf32>
// CHECK: %[[CODES:.*]] = arith.truncf {{.*}} : tensor<2x4xf32> to tensor<2x4xbf16>
// CHECK: "linear"(input = %[[CODES]], {{.*}} -> tensor<2x8xbf16>

// expected-note @+1 {{operand 'other' is f16: it is the weight 'lfq.codebook'}}
qdq.global @lfq.codebook : tensor<4x16xf16>
// expected-note @+1 {{operand 'weight' is bf16: it is the weight 'lfq.project_out.weight'}}
qdq.global @lfq.project_out.weight : tensor<8x4xbf16>

func.func @forward(%x: tensor<2x4xbf16>) -> (tensor<2x8xf32>, tensor<2x16xf32>) {
  %codebook = qdq.load @lfq.codebook : tensor<4x16xf16>
  %weight = qdq.load @lfq.project_out.weight : tensor<8x4xbf16>
  %codes, %distances = qdq.autocast cpu off -> tensor<2x4xf32>, tensor<2x16xf32> {
    // expected-note @+2 {{operand 'self' is f32: it is the result of 'aten.to' in module 'lfq'}}
    // expected-note @+1 {{operand 'input' is f32: it comes from the result of 'aten.to' in module 'lfq'}}
    %0 = aten.call "to.dtype"(self = %x, dtype = f32) {qdq.module = "lfq"} : (tensor<2x4xbf16>) -> tensor<2x4xf32>
    %1 = aten.call "sign"(self = %0) : (tensor<2x4xf32>) -> tensor<2x4xf32>
    // expected-error @+2 {{'aten.matmul' in module 'lfq' needs one dtype, but has f32 and f16}}
    // expected-note @+1 {{to mend it}}
    %2 = aten.call "matmul"(self = %0, other = %codebook) {qdq.module = "lfq"} : (tensor<2x4xf32>, tensor<4x16xf16>) -> tensor<2x16xf32>
    qdq.yield %1, %2 : tensor<2x4xf32>, tensor<2x16xf32>
  }
  // expected-error @+2 {{'aten.linear' in module 'lfq.project_out' needs one dtype, but has f32 and bf16}}
  // expected-note @+1 {{to mend it}}
  %3 = aten.call "linear"(input = %codes, weight = %weight) {qdq.module = "lfq.project_out"} : (tensor<2x4xf32>, tensor<8x4xbf16>) -> tensor<2x8xf32>
  return %3, %distances : tensor<2x8xf32>, tensor<2x16xf32>
}
