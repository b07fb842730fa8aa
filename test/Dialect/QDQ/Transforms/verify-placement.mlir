// RUN: quant-opt %s --split-input-file --qdq-verify-placement --verify-diagnostics -o /dev/null

// Every fault is reported, and none twice. A note names each origin.

// expected-note @+1 {{operand 'weight' is on cpu: it is the weight 'fc.weight'}}
qdq.global @fc.weight : tensor<4x4xf32> {qdq.device = #qdq.device<cpu>}

func.func @two_faults(
    // expected-note @+2 {{operand 'input' is on cuda:0: it comes from input 'x'}}
    // expected-note @+1 {{operand 'self' is on cuda:0: it comes from input 'x'}}
    %x: tensor<2x4xf32> {qdq.device = #qdq.device<cuda:0>, qdq.name = "x"})
    -> (tensor<2x4xf32> {qdq.device = #qdq.device<cuda:0>}) {
  %w = qdq.load @fc.weight : tensor<4x4xf32>
  %0 = aten.call "relu"(self = %x) : (tensor<2x4xf32>) -> tensor<2x4xf32>
  // expected-error @+2 {{'aten.linear' in module 'fc' has tensors on cuda:0 and on cpu}}
  // expected-note @+1 {{to mend it, move one of them; or name a device}}
  %1 = aten.call "linear"(input = %0, weight = %w) {qdq.module = "fc"} : (tensor<2x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  // expected-note @+1 {{operand 'other' is on meta: it is the result of 'aten.ones'}}
  %2 = aten.call "ones"(size = [4], device = #qdq.device<meta>) : () -> tensor<4xf32>
  // expected-error @+2 {{'aten.add' has tensors on cuda:0 and on meta}}
  // expected-note @+1 {{to mend it}}
  %3 = aten.call "add.Tensor"(self = %1, other = %2) : (tensor<2x4xf32>, tensor<4xf32>) -> tensor<2x4xf32>
  return %3 : tensor<2x4xf32>
}

// -----

// None of these is a fault.

func.func private @external(tensor<4xf32>) -> tensor<4xf32>

func.func @in_order(%x: tensor<4xf32> {qdq.device = #qdq.device<cuda:1>},
                    %host: tensor<4xf32> {qdq.device = #qdq.device<cpu>},
                    %scalar: tensor<f32> {qdq.device = #qdq.device<cpu>},
                    %unplaced: tensor<4xf32>) {
  %constant = arith.constant dense<1.0> : tensor<4xf32>
  %0 = arith.addf %x, %constant : tensor<4xf32>
  %1 = arith.addf %host, %constant : tensor<4xf32>
  %2 = arith.addf %x, %unplaced : tensor<4xf32>
  %3 = aten.call "mul.Tensor"(self = %scalar, other = %x) : (tensor<f32>, tensor<4xf32>) -> tensor<4xf32>
  %4 = aten.call "view_as"(self = %3, other = %host) : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %moved = qdq.transfer %host : tensor<4xf32> to #qdq.device<cuda:1>
  %5 = arith.addf %4, %moved : tensor<4xf32>
  %6 = call @external(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %7 = call @external(%host) : (tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func private @double(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = arith.addf %x, %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

func.func @through_calls_and_regions(
    // expected-note @+1 {{operand #0 is on cuda:0: it comes from argument #0 of 'through_calls_and_regions'}}
    %a: tensor<4xf32> {qdq.device = #qdq.device<cuda:0>},
    // expected-note @+1 {{operand #1 is on cuda:1: it comes from argument #1 of 'through_calls_and_regions'}}
    %b: tensor<4xf32> {qdq.device = #qdq.device<cuda:1>}, %n: index, %c: i1) {
  %0 = call @double(%a) : (tensor<4xf32>) -> tensor<4xf32>
  %1 = call @double(%0) : (tensor<4xf32>) -> tensor<4xf32>
  %2 = scf.for %i = %n to %n step %n iter_args(%carried = %b) -> tensor<4xf32> {
    %3 = scf.if %c -> tensor<4xf32> {
      scf.yield %carried : tensor<4xf32>
    } else {
      %4 = qdq.autocast cuda off -> tensor<4xf32> {
        qdq.yield %carried : tensor<4xf32>
      }
      scf.yield %4 : tensor<4xf32>
    }
    scf.yield %3 : tensor<4xf32>
  }
  cf.br ^next(%2 : tensor<4xf32>)
^next(%5: tensor<4xf32>):
  // expected-error @+2 {{'arith.mulf' has tensors on cuda:0 and on cuda:1}}
  // expected-note @+1 {{to mend it}}
  %6 = arith.mulf %1, %5 : tensor<4xf32>
  return
}

// -----

func.func @branches_disagree(
    // expected-note @+1 {{the value that 'scf.if' carries is on cuda:0: it comes from argument #0}}
    %a: tensor<4xf32> {qdq.device = #qdq.device<cuda:0>},
    // expected-note @+1 {{operand #0 is on cpu: it is argument #1}}
    %b: tensor<4xf32> {qdq.device = #qdq.device<cpu>}, %c: i1) {
  %0 = scf.if %c -> tensor<4xf32> {
    scf.yield %a : tensor<4xf32>
  } else {
    // expected-error @+2 {{'scf.yield' gives a tensor on cpu to the value that 'scf.if' carries, which is on cuda:0}}
    // expected-note @+1 {{to mend it}}
    scf.yield %b : tensor<4xf32>
  }
  return
}

// -----

// A global has the device of what is stored in it.

ml_program.global private mutable @cache : tensor<4xf32>

// expected-note @+1 {{operand #0 is on cuda:0: it comes from argument #0 of 'write'}}
func.func @write(%x: tensor<4xf32> {qdq.device = #qdq.device<cuda:0>}) {
  ml_program.global_store @cache = %x : tensor<4xf32>
  return
}

// expected-note @+1 {{operand #1 is on cpu: it is argument #0 of 'read'}}
func.func @read(%y: tensor<4xf32> {qdq.device = #qdq.device<cpu>}) {
  %0 = ml_program.global_load @cache : tensor<4xf32>
  // expected-error @+2 {{'tosa.add' has tensors on cuda:0 and on cpu}}
  // expected-note @+1 {{to mend it}}
  %1 = tosa.add %0, %y : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @read_in_a_body(
    // expected-note @+1 {{operand #0 is on cuda:0: it is argument #0}}
    %ids: tensor<2xindex> {qdq.device = #qdq.device<cuda:0>},
    // expected-note @+1 {{operand #0 is on cpu: it is the weight 'table'}}
    %table: tensor<9xf32> {qdq.device = #qdq.device<cpu>, qdq.weight = "table"}) {
  %empty = tensor.empty() : tensor<2xf32>
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
      ins(%ids : tensor<2xindex>) outs(%empty : tensor<2xf32>) {
  ^bb0(%id: index, %out: f32):
    // expected-error @+2 {{'tensor.extract' has tensors on cuda:0 and on cpu}}
    // expected-note @+1 {{to mend it}}
    %1 = tensor.extract %table[%id] : tensor<9xf32>
    linalg.yield %1 : f32
  } -> tensor<2xf32>
  return
}

// -----

// expected-note @+1 {{the weight 'w' is on cpu}}
qdq.global @w : tensor<4xf32> {qdq.device = #qdq.device<cpu>}

// expected-note @+2 {{operand #0 is on meta: it is argument #0 of 'pins'}}
// expected-note @+1 {{result #0 of 'pins' is on cpu}}
func.func @pins(%x: tensor<4xf32> {qdq.device = #qdq.device<meta>}) -> (tensor<4xf32> {qdq.device = #qdq.device<cpu>}) {
  // expected-error @+2 {{'qdq.load' is placed on cuda:0, but the weight 'w' is on cpu}}
  // expected-note @+1 {{to mend it}}
  %w = qdq.load @w {qdq.device = #qdq.device<cuda:0>} : tensor<4xf32>
  // expected-error @+2 {{'math.exp' is placed on cuda:0, but has a tensor on meta}}
  // expected-note @+1 {{to mend it}}
  %0 = math.exp %x {qdq.device = #qdq.device<cuda:0>} : tensor<4xf32>
  // expected-warning @+1 {{a tensor on meta has no values to copy to cpu}}
  %1 = qdq.transfer %x : tensor<4xf32> to #qdq.device<cpu>
  // expected-error @+2 {{'func.return' gives a tensor on meta to result #0 of 'pins', which is on cpu}}
  // expected-note @+1 {{to mend it}}
  return %x : tensor<4xf32>
}
