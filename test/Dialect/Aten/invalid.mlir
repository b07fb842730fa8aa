// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @call_c1_twice(%x: tensor<2xf32>) {
  // expected-error @+1 {{has two arguments named 'self'}}
  %y = aten.call "neg"(self = %x, self = 1) : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @call_c1_operands(%x: tensor<2xf32>) {
  // expected-error @+1 {{has arguments for 0 operands, but 1 operands}}
  %y = "aten.call"(%x) <{target = "neg", names = [], values = [], operandSegmentSizes = array<i32: 1, 0>}> : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @call_c2(%x: tensor<?xf32>) {
  // expected-error @+1 {{needs one size per dynamic dimension, 1, but has 0}}
  %y = aten.call "neg"(self = %x) : (tensor<?xf32>) -> tensor<?xf32>
  return
}
