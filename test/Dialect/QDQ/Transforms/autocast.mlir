// RUN: quant-opt %s --split-input-file --qdq-autocast=dtype=bf16 --qdq-verify-dtypes -o %t
// RUN: FileCheck %s < %t
// RUN: quant-opt %t --split-input-file --qdq-autocast=dtype=bf16 -o %t.again && diff %t %t.again
// RUN: quant-opt %s --split-input-file --qdq-autocast=dtype=f16 --qdq-verify-dtypes | FileCheck %s --check-prefix=F16

// RUN: not quant-opt %t --split-input-file --qdq-autocast=dtype=f16 2>&1 | FileCheck %s --check-prefix=TWICE
// TWICE: cannot autocast 'once' to 'f16', since it has been autocast to 'bf16'
// RUN: not quant-opt %s --split-input-file --qdq-autocast=dtype=f8 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: cannot autocast to 'f8'; expected bf16, f16 or none

// F16: func.func @once({{.*}} -> (tensor<4x4xf16>, tensor<4x4xf32>, tensor<4x4xf64>)
// CHECK-LABEL: func.func @once
// CHECK-SAME: -> (tensor<4x4xbf16>, tensor<4x4xf32>, tensor<4x4xf64>) attributes {qdq.autocast_dtype = bf16}
// CHECK-NEXT: %[[X:.*]] = arith.truncf %arg0 {qdq.implicit_cast}
// CHECK-NEXT: %[[A:.*]] = aten.call "mm"(self = %[[X]], mat2 = %[[X]])
// CHECK-NEXT: "mm"(self = %[[A]], mat2 = %[[X]])
// CHECK-NEXT: "add.Tensor"(self = %[[A]], other = %arg0)
// CHECK-NEXT: "mm"(self = %arg1, mat2 = %arg1)
func.func @once(%x: tensor<4x4xf32>, %d: tensor<4x4xf64>) -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf64>) {
  %0 = aten.call "mm"(self = %x, mat2 = %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = aten.call "mm"(self = %0, mat2 = %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = aten.call "add.Tensor"(self = %0, other = %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %3 = aten.call "mm"(self = %d, mat2 = %d) : (tensor<4x4xf64>, tensor<4x4xf64>) -> tensor<4x4xf64>
  return %1, %2, %3 : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4x4xf64>
}

// CHECK-LABEL: func.func @by_device
// CHECK-SAME: -> (tensor<4xbf16>, tensor<4xf32>, tensor<4xbf16>)
func.func @by_device(%a: tensor<4xbf16> {qdq.device = #qdq.device<cpu>}, %b: tensor<4xbf16> {qdq.device = #qdq.device<cuda:0>},
                     %c: tensor<4xbf16> {qdq.device = #qdq.device<meta>}) -> (tensor<4xbf16>, tensor<4xbf16>, tensor<4xbf16>) {
  %0 = aten.call "softmax.int"(self = %a, dim = 0) : (tensor<4xbf16>) -> tensor<4xbf16>
  %1 = aten.call "softmax.int"(self = %b, dim = 0) : (tensor<4xbf16>) -> tensor<4xbf16>
  %2 = aten.call "softmax.int"(self = %c, dim = 0) : (tensor<4xbf16>) -> tensor<4xbf16>
  return %0, %1, %2 : tensor<4xbf16>, tensor<4xbf16>, tensor<4xbf16>
}

// -----

// CHECK-LABEL: func.func @regions
// CHECK-SAME: -> (tensor<f32>, tensor<f16>, tensor<bf16>)
// CHECK-COUNT-2: qdq.autocast cpu off
// CHECK: qdq.autocast cuda off
func.func @regions(%x: tensor<4xf32>) -> (tensor<f32>, tensor<f32>, tensor<f32>) {
  %0:2 = qdq.autocast cpu off -> tensor<f32>, tensor<f32> {
    %1 = aten.call "matmul"(self = %x, other = %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    %2 = qdq.autocast cpu to f16 -> tensor<f32> {
      %3 = aten.call "matmul"(self = %x, other = %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
      qdq.yield %3 : tensor<f32>
    }
    qdq.yield %1, %2 : tensor<f32>, tensor<f32>
  }
  %4 = qdq.autocast cuda off -> tensor<f32> {
    %5 = aten.call "matmul"(self = %x, other = %x) : (tensor<4xf32>, tensor<4xf32>) -> tensor<f32>
    qdq.yield %5 : tensor<f32>
  }
  return %0#0, %0#1, %4 : tensor<f32>, tensor<f32>, tensor<f32>
}

// -----

// CHECK: qdq.global mutable @range : tensor<2xf32>
qdq.global mutable @range : tensor<2xf32>

// CHECK-LABEL: func.func @quantizers_stay_f32
// CHECK: qdq.observe {{.*}} : tensor<4x4xbf16>
// CHECK: qdq.choose_params {{.*}} : tensor<4x4xbf16> -> tensor<f32>
// CHECK-NEXT: qdq.fake_quant {{.*}} : tensor<4x4xbf16>, tensor<f32>
func.func @quantizers_stay_f32(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = aten.call "mm"(self = %x, mat2 = %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  qdq.observe %0 into @range : tensor<4x4xf32>
  %scale = qdq.choose_params %0 format(#qdq.int<8>) symmetric : tensor<4x4xf32> -> tensor<f32>
  %1 = qdq.fake_quant %0, %scale format(#qdq.int<8>) : tensor<4x4xf32>, tensor<f32>
  return %1 : tensor<4x4xf32>
}

// -----

// CHECK-LABEL: func.func private @square(
// CHECK: -> tensor<4x4xbf16>
// CHECK-NEXT: arith.extf
// CHECK: func.func private @[[PLAIN:square_[0-9]+]](
// CHECK-NEXT: "mm"(self = %arg0, mat2 = %arg0)
func.func private @square(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %0 = aten.call "mm"(self = %x, mat2 = %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %0 : tensor<4x4xf32>
}

// CHECK-LABEL: func.func @loops_and_calls
// CHECK-NEXT: arith.truncf %arg0
// CHECK-NEXT: scf.for {{.*}} -> (tensor<4x4xf32>)
// CHECK: call @square(
// CHECK: call @[[PLAIN]](
func.func @loops_and_calls(%x: tensor<4x4xf32>, %n: index) -> tensor<4x4xf32> {
  %0 = scf.for %i = %n to %n step %n iter_args(%carried = %x) -> tensor<4x4xf32> {
    %1 = aten.call "mm"(self = %carried, mat2 = %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    scf.yield %1 : tensor<4x4xf32>
  }
  %2 = call @square(%0) : (tensor<4x4xf32>) -> tensor<4x4xf32>
  %3 = qdq.autocast cpu off -> tensor<4x4xf32> {
    %4 = func.call @square(%2) : (tensor<4x4xf32>) -> tensor<4x4xf32>
    qdq.yield %4 : tensor<4x4xf32>
  }
  return %3 : tensor<4x4xf32>
}

// -----

// The sum stays f32, and is rounded afterwards.
// CHECK-LABEL: func.func @linalg
// CHECK-SAME: -> (tensor<?x4xbf16>, tensor<?x4xf32>)
// CHECK: %[[SUM:.*]] = linalg.matmul ins({{.*}} : tensor<?x4xbf16>, tensor<4x4xbf16>) outs(%arg2 : tensor<?x4xf32>)
// CHECK: arith.truncf %[[SUM]]
// CHECK: linalg.tanh ins({{.*}} : tensor<?x4xbf16>) outs({{.*}} : tensor<?x4xbf16>)
// CHECK: linalg.add ins({{.*}} : tensor<?x4xf32>, tensor<?x4xf32>)
func.func @linalg(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %init: tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?x4xf32>) {
  %0 = linalg.matmul ins(%x, %w : tensor<?x4xf32>, tensor<4x4xf32>) outs(%init : tensor<?x4xf32>) -> tensor<?x4xf32>
  %1 = linalg.tanh ins(%0 : tensor<?x4xf32>) outs(%init : tensor<?x4xf32>) -> tensor<?x4xf32>
  %2 = linalg.add ins(%1, %x : tensor<?x4xf32>, tensor<?x4xf32>) outs(%init : tensor<?x4xf32>) -> tensor<?x4xf32>
  return %1, %2 : tensor<?x4xf32>, tensor<?x4xf32>
}

// -----

// CHECK-LABEL: func.func @tosa
// CHECK-NOT: arith.
// CHECK: tosa.matmul {{.*}} : (tensor<1x4x4xbf16>, tensor<1x4x4xbf16>, tensor<1xbf16>, tensor<1xbf16>) -> tensor<1x4x4xf32>
// CHECK: tosa.clamp {{.*}}max_val = 6.000000e+00 : bf16
// CHECK: tosa.exp {{.*}} -> tensor<1x4x4xf32>
func.func @tosa(%x: tensor<1x4x4xf32> {qdq.device = #qdq.device<cuda:0>}) -> tensor<1x4x4xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %0 = tosa.matmul %x, %x, %zero, %zero : (tensor<1x4x4xf32>, tensor<1x4x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4xf32>
  %1 = tosa.clamp %0 {min_val = 0.0 : f32, max_val = 6.0 : f32} : (tensor<1x4x4xf32>) -> tensor<1x4x4xf32>
  %2 = tosa.exp %1 : (tensor<1x4x4xf32>) -> tensor<1x4x4xf32>
  return %2 : tensor<1x4x4xf32>
}

// -----

// CHECK-LABEL: func.func @unranked
// CHECK: arith.extf
// CHECK-NEXT: tensor.cast {{.*}} to tensor<*xf32>
func.func @unranked(%x: tensor<4x4xf32>) -> tensor<*xf32> {
  %0 = aten.call "mm"(self = %x, mat2 = %x) : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = tensor.cast %0 : tensor<4x4xf32> to tensor<*xf32>
  return %1 : tensor<*xf32>
}
