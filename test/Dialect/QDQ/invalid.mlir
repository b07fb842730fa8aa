// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @quantize_c1(%x: tensor<4x8xf32>, %s: tensor<4xf32>) {
  // expected-error @+1 {{needs one block length per axis, but has 1 for rank 2}}
  %q = qdq.quantize %x, %s format(#qdq.int<8>) block [1] : tensor<4x8xf32>, tensor<4xf32> -> tensor<4x8xi8>
  return
}

// -----

func.func @fake_quant_c2(%x: tensor<8xf32>, %s: tensor<1xf32>) {
  // expected-error @+1 {{needs block lengths that are positive or -1, but has 0}}
  %y = qdq.fake_quant %x, %s format(#qdq.int<8>) block [0] : tensor<8xf32>, tensor<1xf32>
  return
}

// -----

func.func @fake_quant_grad_c3(%x: tensor<8xf32>, %s: tensor<2xf32>) {
  // expected-error @+1 {{needs one scale per block, 'tensor<3xf32>', but has 'tensor<2xf32>'}}
  %y = qdq.fake_quant_grad %x at %x, %s format(#qdq.int<8>) block [3] : tensor<8xf32>, tensor<2xf32>
  return
}

// -----

func.func @quantize_c4(%x: tensor<8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{needs codes of type 'tensor<8xi8>' for #qdq.int<4>, but has 'tensor<8xi4>'}}
  %q = qdq.quantize %x, %s format(#qdq.int<4>) : tensor<8xf32>, tensor<f32> -> tensor<8xi4>
  return
}

// -----

func.func @dequantize_c4(%q: tensor<4xi8>, %s: tensor<f32>) {
  // expected-error @+1 {{needs codes of type 'tensor<8xi8>' for #qdq.int<8>, but has 'tensor<4xi8>'}}
  %x = qdq.dequantize %q, %s format(#qdq.int<8>) : tensor<4xi8>, tensor<f32> -> tensor<8xf32>
  return
}

// -----

func.func @scale_is_f32(%x: tensor<8xf16>, %s: tensor<f16>) {
  // expected-error @+1 {{'scale' must be ranked tensor of 32-bit float values, but got 'tensor<f16>'}}
  %y = qdq.fake_quant %x, %s format(#qdq.int<8>) : tensor<8xf16>, tensor<f16>
  return
}

// -----

func.func @choose_params_c3(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{needs one scale per block, 'tensor<?x1xf32>', but has 'tensor<f32>'}}
  %s = qdq.choose_params %x format(#qdq.int<8>) symmetric block [1, -1] : tensor<?x8xf32> -> tensor<f32>
  return
}

// -----

func.func @choose_params_c5_missing(%x: tensor<8xf32>) {
  // expected-error @+1 {{needs a zero point of type 'tensor<i32>'}}
  %s = qdq.choose_params %x format(#qdq.int<8>) : tensor<8xf32> -> tensor<f32>
  return
}

// -----

func.func @choose_params_c5_extra(%x: tensor<8xf32>) {
  // expected-error @+1 {{has a zero point, but symmetric #qdq.int<8> needs none}}
  %s, %z = qdq.choose_params %x format(#qdq.int<8>) symmetric : tensor<8xf32> -> tensor<f32>, tensor<i32>
  return
}

// -----

func.func @load_c1_missing() {
  // expected-error @+1 {{refers to @nothing, which is not a qdq.global}}
  %w = qdq.load @nothing : tensor<2xf32>
  return
}

// -----

func.func @transfer_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{copies to cuda:0, but is placed on cpu}}
  %y = qdq.transfer %x {qdq.device = #qdq.device<cpu>} : tensor<8xf32> to #qdq.device<cuda:0>
  return
}

// -----

func.func @autocast_c1() {
  // expected-error @+1 {{casts to bf16 or f16, but has 'f64'}}
  qdq.autocast cpu to f64 {}
  return
}

// -----

func.func @autocast_c2() {
  // expected-error @+2 {{region branch point has 0 operands, but region successor needs 1}}
  // expected-note @+1 {{region branch point}}
  %y = qdq.autocast cpu off -> tensor<8xf32> {}
  return
}

// -----

// expected-note @+1 {{the global is declared here}}
qdq.global @w : tensor<2xf32>
func.func @load_c1_type() {
  // expected-error @+1 {{needs a global of type 'tensor<3xf32>', but @w has 'tensor<2xf32>'}}
  %w = qdq.load @w : tensor<3xf32>
  return
}

// -----

// expected-note @+1 {{the global is declared here}}
qdq.global mutable @w : tensor<2xf32>
func.func @load_c2() {
  // expected-error @+1 {{needs a global that is not mutable}}
  %w = qdq.load @w : tensor<2xf32>
  return
}

// -----

// expected-note @+1 {{the global is declared here}}
qdq.global @w : tensor<2xf32>
func.func @observe_c1(%x: tensor<8xf32>) {
  // expected-error @+1 {{needs a global that is mutable}}
  qdq.observe %x into @w : tensor<8xf32>
  return
}

// -----

// expected-error @+1 {{needs a static shape, but has 'tensor<?xf32>'}}
qdq.global @global_c1 : tensor<?xf32>

// -----

// expected-error @+1 {{has type 'tensor<2xf32>', but a value of type 'tensor<3xf32>'}}
qdq.global @global_c2 : tensor<2xf32> = dense<0.0> : tensor<3xf32>

// -----

// expected-error @+1 {{an integer format has 2 to 8 bits, but got 9}}
func.func private @int_c1() attributes {format = #qdq.int<9>}

// -----

// expected-error @+1 {{only 'cuda' has an ordinal, but got cpu:1}}
func.func private @device_c1(tensor<f32> {qdq.device = #qdq.device<cpu:1>})

// -----

// expected-error @+1 {{expected an ordinal from 0, as in cuda:0}}
func.func private @no_ordinal(tensor<f32> {qdq.device = #qdq.device<cuda>})

// -----

// expected-error @+1 {{unknown device 'tpu'; expected cpu, cuda:N or meta}}
func.func private @unknown_device(tensor<f32> {qdq.device = #qdq.device<tpu>})

// -----

// expected-error @+1 {{'qdq.device' must be a #qdq.device, but is "cpu"}}
func.func private @device_as_string(tensor<f32> {qdq.device = "cpu"})

// -----

// expected-error @+1 {{'qdq.weight' must be a string, but is unit}}
func.func private @unnamed_weight(tensor<f32> {qdq.weight})

// -----

// expected-error @+1 {{'qdq.weight' is not an attribute of a result}}
func.func private @weight_result() -> (tensor<f32> {qdq.weight = "w"})

// -----

// expected-error @+1 {{'qdq.devise' is not an attribute of an op}}
qdq.global @misspelled : tensor<f32> {qdq.devise = #qdq.device<cpu>}

// -----

// expected-error @+1 {{'qdq.autocast_dtype' must be bf16 or f16}}
func.func private @autocast_dtype() attributes {qdq.autocast_dtype = f32}

// -----

func.func @implicit_cast(%x: tensor<4xf32>) {
  // expected-error @+1 {{'qdq.implicit_cast' needs an op from one float tensor to another}}
  %0 = arith.addf %x, %x {qdq.implicit_cast} : tensor<4xf32>
  return
}

// -----

// expected-error @+1 {{'qdq.classes' must be a dictionary of arrays of strings}}
module attributes {qdq.classes = {Linear = "fc"}} {}

// -----

func.func @quantize_c4_no_codes(%x: tensor<4xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{needs a format with codes, but #qdq.log<4> can only be simulated}}
  %0 = qdq.quantize %x, %s format(#qdq.log<4>) : tensor<4xf32>, tensor<f32> -> tensor<4xi8>
  return
}

// -----

func.func @fake_quant_c6(%x: tensor<4xf32>, %s: tensor<f32>, %z: tensor<i32>) {
  // expected-error @+1 {{has a zero point, but #qdq.float<e4m3> has none}}
  %0 = qdq.fake_quant %x, %s, %z format(#qdq.float<e4m3>) : tensor<4xf32>, tensor<f32>
  return
}

// -----

func.func @fake_quant_c7(%x: tensor<4xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{needs a last axis that is a multiple of 3 for #qdq.lfq<3>}}
  %0 = qdq.fake_quant %x, %s format(#qdq.lfq<3>) : tensor<4xf32>, tensor<f32>
  return
}

// -----

func.func @choose_params_c8(%x: tensor<4xf32>) {
  // expected-error @+1 {{has groups of 2, but #qdq.binary takes means of whole axes}}
  %0 = qdq.choose_params %x format(#qdq.binary) block [2] : tensor<4xf32> -> tensor<2xf32>
  return
}

// -----

func.func @fake_quant_widths_c1(%x: tensor<4xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{needs a format that takes widths, but has #qdq.int<8>}}
  %0 = qdq.fake_quant_widths %x, %s, %s, %s format(#qdq.int<8>) : tensor<4xf32>, tensor<f32>
  return
}

// -----

func.func @fake_quant_widths_c2(%x: tensor<4xf32>, %w: tensor<3xf32>) {
  // expected-error @+1 {{needs widths that broadcast to 'tensor<4xf32>', but has 'tensor<3xf32>'}}
  %0 = qdq.fake_quant_widths %x, %w, %w, %w format(#qdq.hgq<1, 0, 7>) : tensor<4xf32>, tensor<3xf32>
  return
}

// -----

func.func @pack_c1(%q: tensor<4x7xi8>) {
  // expected-error @+1 {{needs codes of 1 to 7 bits, but #qdq.int<8> has 8}}
  %0 = qdq.pack %q format(#qdq.int<8>) axis 1 : tensor<4x7xi8> -> tensor<4x7xi8>
  return
}

// -----

func.func @pack_c2(%q: tensor<4x7xi8>) {
  // expected-error @+1 {{needs an axis of static size in 'tensor<4x7xi8>', but has 2}}
  %0 = qdq.pack %q format(#qdq.int<4>) axis 2 : tensor<4x7xi8> -> tensor<4x4xi8>
  return
}

// -----

func.func @unpack_c3(%q: tensor<4x7xi8>) {
  // expected-error @+1 {{needs bytes of type 'tensor<4x8xi8>', but has 'tensor<4x7xi8>'}}
  %0 = qdq.unpack %q format(#qdq.int<4>) axis 1 : tensor<4x7xi8> -> tensor<4x15xi8>
  return
}

// -----

func.func @clipping_c1(%x: tensor<?x8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{'percentile', and no other method, takes a number}}
  qdq.observe %x into @range {qdq.clipping = #qdq.clipping<mse, 99.0>} : tensor<?x8xf32>
  return
}

// -----

func.func @clipping_c1_range(%x: tensor<?x8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{the percentile must be above 50, and at most 100}}
  qdq.observe %x into @range {qdq.clipping = #qdq.clipping<percentile, 0.99>} : tensor<?x8xf32>
  return
}

// -----

func.func @clipping_on_a_quantizer(%x: tensor<?x8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{'qdq.clipping' is not an attribute of an op}}
  %0 = qdq.fake_quant %x, %s format(#qdq.int<8>) {qdq.clipping = #qdq.clipping<mse>} : tensor<?x8xf32>, tensor<f32>
  return
}

// -----

func.func @smoothing_c1(%x: tensor<?x8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{the strength must be above 0, and at most 1}}
  %0 = qdq.fake_quant %x, %s format(#qdq.int<8>) {qdq.smoothing = #qdq.smoothing<"fc", axis 1, strength 1.5>} : tensor<?x8xf32>, tensor<f32>
  return
}

// -----

func.func @smoothing_of_a_dynamic_axis(%x: tensor<?x8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{must be a #qdq.smoothing along an axis of static size}}
  %0 = qdq.fake_quant %x, %s format(#qdq.int<8>) {qdq.smoothing = #qdq.smoothing<"fc", axis 0, strength 0.5>} : tensor<?x8xf32>, tensor<f32>
  return
}

// -----

func.func @gptq_with_a_value(%x: tensor<?x8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{'qdq.gptq' must be a unit attribute}}
  %0 = qdq.fake_quant %x, %s format(#qdq.int<8>) {qdq.gptq = true} : tensor<?x8xf32>, tensor<f32>
  return
}

// -----

func.func @layer_without_a_name(%x: tensor<?x8xf32>, %s: tensor<f32>) {
  // expected-error @+1 {{must be a dictionary of strings and i64 with a 'name'}}
  %0 = qdq.fake_quant %x, %s format(#qdq.int<8>) {qdq.layer = {bytes = 1}} : tensor<?x8xf32>, tensor<f32>
  return
}

// -----

func.func @rotate_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{needs a size of 4, 16, 64 or 256, but has 8}}
  %0 = qdq.rotate %x axis 1 size 8 : tensor<?x8xf32>
  return
}

// -----

func.func @rotate_c2(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{static multiple of 16, but has axis 1}}
  %0 = qdq.rotate %x axis 1 size 16 : tensor<?x8xf32>
  return
}

// -----

func.func @rotate_c2_dynamic(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{static multiple of 4, but has axis 0}}
  %0 = qdq.rotate %x axis 0 size 4 : tensor<?x8xf32>
  return
}

// -----

func.func @choose_params_c9(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{can search only for a format with free scales and no zero point}}
  %s, %z = qdq.choose_params %x format(#qdq.int<4>) search : tensor<?x8xf32> -> tensor<f32>, tensor<i32>
  return
}

// -----

func.func @choice_c1(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{as many factors as means, but has 1 and 2}}
  %0 = qdq.rotate %x axis 1 size 4 {qdq.choice = #qdq.choice<plain, factors [1.0], means [0.0, 0.0]>} : tensor<?x8xf32>
  return
}

// -----

func.func @choice_c1_factor(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{finite factors above 0}}
  %0 = qdq.rotate %x axis 1 size 4 {qdq.choice = #qdq.choice<plain, factors [0.0], means [0.0]>} : tensor<?x8xf32>
  return
}

// -----

func.func @choice_of_another_kind(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{'qdq.choice' must be a #qdq.choice}}
  %0 = qdq.rotate %x axis 1 size 4 {qdq.choice = 1} : tensor<?x8xf32>
  return
}

// -----

// expected-error @+1 {{the state 'keys' cannot grow along axis 0 of 'tensor<?x4xf32>'}}
func.func private @state_c1(tensor<?x4xf32> {qdq.state = #qdq.state<"keys", axis 0>})

// -----

// expected-error @+1 {{the state 'keys' cannot grow along axis 1 of 'tensor<?x?x?xf32>'}}
func.func private @state_c2() -> (tensor<?x?x?xf32> {qdq.state = #qdq.state<"keys", axis 1>})

// -----

// expected-error @+1 {{'qdq.role' must be one of tokens, positions, mask, context here, but is "logits"}}
func.func private @role_of_a_result(tensor<?x4xf32> {qdq.role = "logits"})
