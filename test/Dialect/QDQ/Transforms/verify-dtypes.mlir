// RUN: quant-opt %s --split-input-file --qdq-verify-dtypes --verify-diagnostics -o /dev/null
// RUN: not quant-opt %s --split-input-file --qdq-verify-dtypes=lenient 2>&1 | FileCheck %s

// CHECK: warning: the state 'range' is 'bf16'
// expected-error @+1 {{the state 'range' is 'bf16', but a quantizer keeps its state in f32}}
qdq.global mutable @range : tensor<2xbf16>

// -----

func.func @in_order(%x: tensor<4x4xf32>, %h: tensor<4x4xbf16> {qdq.device = #qdq.device<cpu>}, %gain: tensor<4xf32>) {
  %0 = aten.call "add.Tensor"(self = %x, other = %h) : (tensor<4x4xf32>, tensor<4x4xbf16>) -> tensor<4x4xf32>
  %1 = aten.call "layer_norm"(input = %h, normalized_shape = [4], weight = %gain) : (tensor<4x4xbf16>, tensor<4xf32>) -> tensor<4x4xbf16>
  qdq.autocast cpu to bf16 {
    %2 = aten.call "mm"(self = %x, mat2 = %h) : (tensor<4x4xf32>, tensor<4x4xbf16>) -> tensor<4x4xbf16>
  }
  return
}

// -----

func.func @stricter_on_cuda(
    // expected-note @+1 {{operand 'input' is bf16: it comes from input 'h'}}
    %h: tensor<4xbf16> {qdq.device = #qdq.device<cuda:0>, qdq.name = "h"},
    // expected-note @+1 {{operand 'weight' is f32: it is the weight 'gain'}}
    %gain: tensor<4xf32> {qdq.weight = "gain"}) {
  %0 = aten.call "relu"(self = %h) : (tensor<4xbf16>) -> tensor<4xbf16>
  // CHECK: error: 'aten.layer_norm' needs
  // expected-error @+2 {{'aten.layer_norm' needs one dtype, but has bf16 and f32}}
  // expected-note @+1 {{to mend it, cast one of them; or compile with autocast}}
  %1 = aten.call "layer_norm"(input = %0, normalized_shape = [4], weight = %gain) : (tensor<4xbf16>, tensor<4xf32>) -> tensor<4xbf16>
  return
}

// -----

// expected-note @+2 {{operand #0 is f32: it is argument #0 of 'linalg'}}
// expected-note @+1 {{operand #1 is f16: it is argument #1 of 'linalg'}}
func.func @linalg(%x: tensor<4x4xf32>, %w: tensor<4x4xf16>) {
  // CHECK: warning: 'linalg.matmul' needs
  // expected-error @+2 {{'linalg.matmul' needs one dtype, but has f32 and f16}}
  // expected-note @+1 {{to mend it}}
  %0 = linalg.matmul ins(%x, %w : tensor<4x4xf32>, tensor<4x4xf16>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = linalg.matmul ins(%w, %w : tensor<4x4xf16>, tensor<4x4xf16>) outs(%x : tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

// expected-note @+2 {{operand 'input' is ui8: it is argument #0 of 'pixels'}}
// expected-note @+1 {{operand 'weight' is f32: it is argument #1 of 'pixels'}}
func.func @pixels(%x: tensor<4xui8>, %w: tensor<4x4xf32>) {
  // expected-error @+2 {{'aten.linear' needs one dtype, but has ui8 and f32}}
  // expected-note @+1 {{to mend it, cast one of them}}
  %0 = aten.call "linear"(input = %x, weight = %w) : (tensor<4xui8>, tensor<4x4xf32>) -> tensor<4xf32>
  return
}
