// RUN: quant-opt %s --split-input-file --allow-unregistered-dialect --verify-diagnostics \
// RUN:   --qdq-insert-fake-quant=recipe=w8a16 > /dev/null

!t = tensor<4x4xf32>

// expected-note @+1 {{argument #1 of 'unmarked' is taken for an input; mark it {qdq.weight = "NAME"} if it is a weight}}
func.func @unmarked(%x: !t {qdq.name = "x"}, %w: !t, %init: !t) -> !t {
  %t = linalg.transpose ins(%w : !t) outs(%init : !t) permutation = [1, 0]
  // expected-warning @+1 {{'linalg.matmul' has no weight that QDQ knows of}}
  %y = linalg.matmul ins(%x, %t : !t, !t) outs(%init : !t) -> !t
  return %y : !t
}

func.func @two_inputs(%x: !t {qdq.name = "x"}, %w: !t {qdq.name = "w"}, %init: !t) -> !t {
  %y = linalg.matmul ins(%x, %w : !t, !t) outs(%init : !t) -> !t
  return %y : !t
}

// -----

!t = tensor<4x4xf32>

func.func @no_roles(%x: !t, %w: !t {qdq.weight = "w"}) -> !t {
  // expected-warning @+2 {{'other.dot' has no roles, and so stays in float, here and in 1 more places}}
  // expected-note @+1 {{convert it to linalg or tosa first, or give it a role}}
  %0 = "other.dot"(%x, %w) : (!t, !t) -> !t
  %1 = "other.dot"(%0, %w) : (!t, !t) -> !t
  return %1 : !t
}

// -----

!t = tensor<4x4xf32>

func.func @more_than_a_product(%x: !t, %w: !t {qdq.weight = "w"}, %init: !t) -> !t {
  // expected-warning @+1 {{reads a weight, but is no sum of products of two operands}}
  %y = linalg.generic {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
                       iterator_types = ["parallel", "parallel", "reduction"]} ins(%x, %w : !t, !t) outs(%init : !t) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %e = math.exp %a : f32
    %product = arith.mulf %e, %b : f32
    %more = arith.addf %sum, %product : f32
    linalg.yield %more : f32
  } -> !t
  return %y : !t
}

// -----

func.func @a_window_is_no_weight(%x: tensor<1x2x4x4xf32>, %init: tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xf32> {
  %window = tensor.empty() : tensor<2x2xf32>
  %y = linalg.pooling_nchw_max ins(%x, %window : tensor<1x2x4x4xf32>, tensor<2x2xf32>) outs(%init : tensor<1x2x3x3xf32>) -> tensor<1x2x3x3xf32>
  return %y : tensor<1x2x3x3xf32>
}
