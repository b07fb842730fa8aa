// RUN: split-file %s %t
// RUN: quant-opt %t/layer.mlir --qdq-insert-fake-quant -o %t/once.mlir
// RUN: FileCheck %s --check-prefix=NO-DATA --implicit-check-not=qdq.observe < %t/once.mlir
// RUN: quant-opt %t/once.mlir --qdq-insert-fake-quant | diff - %t/once.mlir
// NO-DATA-DAG: %[[X:.*]] = qdq.rotate %{{.*}} axis 1 size 16 : tensor<3x48xf32>
// NO-DATA-DAG: %[[W:.*]] = qdq.rotate %{{.*}} axis 1 size 16 : tensor<8x48xf32>
// NO-DATA-DAG: qdq.fake_quant %[[X]], {{.*}} format(#qdq.int<8, unsigned>) block [1, -1]
// NO-DATA-DAG: qdq.fake_quant %[[W]], {{.*}} format(#qdq.int<8>) block [1, -1]
// NO-DATA: qdq.methods = "equalized, rotated by 16"

// RUN: quant-opt %t/layer.mlir --qdq-insert-fake-quant='recipe=w4a16 record-recipe' | FileCheck %s --check-prefix=W4
// W4: qdq.recipe = {{.*}}group_size = 32{{.*}}fc.linear0
// W4: format(#qdq.int<4>) symmetric search block [1, 32]
// W4: qdq.methods = "equalized, scales searched"

// A choice is followed, and used up.
// RUN: quant-opt %t/chosen.mlir --qdq-insert-fake-quant | FileCheck %s --check-prefix=CHOSEN --implicit-check-not=qdq.choice
// CHOSEN: arith.constant dense<[2.000000e+00, 5.000000e-01]>
// CHOSEN: qdq.observe
// CHOSEN: qdq.folded = "fc.linear0.bias_correction"
// CHOSEN: qdq.methods = "equalized, bias corrected"

// What a recipe states wins over it.
// RUN: quant-opt %t/chosen.mlir --qdq-insert-fake-quant=recipe=%stated/w8a8-dynamic.toml | not grep -E 'observe|methods'

// RUN: sed 's/factors.*]>/factors [1.0], means [0.0]>/' %t/chosen.mlir | not quant-opt --qdq-insert-fake-quant 2>&1 | FileCheck %s --check-prefix=MISFIT
// MISFIT: has 1 factors, but the layer has 2 features

// A tied table shares the head's 8-bit codes, and its rows are rotated back.
// RUN: quant-opt %t/language.mlir --qdq-insert-fake-quant=recipe=w4a8 | FileCheck %s --check-prefix=TIED
// TIED: %[[TABLE:.*]] = qdq.fake_quant {{.*}} format(#qdq.int<8>) block [1, -1] : tensor<10x16xf32>
// TIED: %[[ROWS:.*]] = aten.call "embedding"(weight = %[[TABLE]],
// TIED: qdq.rotate %[[ROWS]]
// TIED: "scaled_dot_product_attention"{{.*}}a preset leaves products of activations in float
// TIED: "linear"(input = %{{.*}}, weight = %[[TABLE]])

// RUN: quant-opt %t/language.mlir --qdq-insert-fake-quant=recipe=%t/bf16.toml | FileCheck %s --check-prefix=BF16
// BF16-COUNT-2: ins(%{{.*}}, %{{.*}} : tensor<{{.*}}xbf16>, tensor<{{.*}}xbf16>) outs(%{{.*}}xf32>)

// Training rotates, and version 1 of the checkpoints did not.
// DEFINE: %{plan} = quant-opt %t/attention.mlir -o /dev/null --qdq-insert-fake-quant='print-plan
// RUN: %{plan}' | tr -d ' \n' | FileCheck %s --check-prefix=PLAN
// PLAN: "role":"input","rotation":[-1,16]{{.*}}"role":"weight","rotation":[-1,16]
// RUN: %{plan} checkpoint-version=1' | FileCheck %s --check-prefix=FORMER --implicit-check-not=rotation
// FORMER: "role": "lhs"

// A warm start keeps what data chose.
// RUN: quant-opt %t/chosen.mlir -o /dev/null --qdq-insert-fake-quant='print-plan warm-start' | tr -d ' \n' | FileCheck %s --check-prefix=WARM
// WARM: "factors":[0.5,2],{{.*}}"is_dynamic":false,{{.*}}"role":"input"{{.*}}"factors":[2,0.5],

//--- layer.mlir
qdq.global @fc.weight : tensor<8x48xf32>
func.func @forward(%x: tensor<3x48xf32>) -> tensor<3x8xf32> {
  %w = qdq.load @fc.weight : tensor<8x48xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<3x48xf32>, tensor<8x48xf32>) -> tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}

//--- chosen.mlir
qdq.global @fc.weight : tensor<8x2xf32>
func.func @forward(%x: tensor<3x2xf32>) -> tensor<3x8xf32> {
  %w = qdq.load @fc.weight : tensor<8x2xf32>
  %y = aten.call "linear"(input = %x, weight = %w)
      {qdq.call = "fc.linear0",
       qdq.choice = #qdq.choice<calibrated_equalized, factors [2.0, 0.5], means [1.0, 0.0]>}
      : (tensor<3x2xf32>, tensor<8x2xf32>) -> tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}

//--- language.mlir
qdq.global @embed.weight : tensor<10x16xf32>
func.func @forward(%ids: tensor<3xi64>) -> tensor<3x10xf32> {
  %w = qdq.load @embed.weight : tensor<10x16xf32>
  %x = aten.call "embedding"(weight = %w, indices = %ids) : (tensor<10x16xf32>, tensor<3xi64>) -> tensor<3x16xf32>
  %mixed = aten.call "scaled_dot_product_attention"(query = %x, key = %x, value = %x)
      : (tensor<3x16xf32>, tensor<3x16xf32>, tensor<3x16xf32>) -> tensor<3x16xf32>
  %y = aten.call "linear"(input = %mixed, weight = %w) : (tensor<3x16xf32>, tensor<10x16xf32>) -> tensor<3x10xf32>
  return %y : tensor<3x10xf32>
}

//--- attention.mlir
qdq.global @w : tensor<16x16xf32>
func.func @forward(%x: tensor<16x16xf32>) -> tensor<16x16xf32> {
  %w = qdq.load @w : tensor<16x16xf32>
  %q = aten.call "linear"(input = %x, weight = %w) {qdq.call = "q.linear0"} : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  %y = aten.call "mm"(self = %q, mat2 = %x) {qdq.call = "matmul0"} : (tensor<16x16xf32>, tensor<16x16xf32>) -> tensor<16x16xf32>
  return %y : tensor<16x16xf32>
}

//--- bf16.toml
rule = [{ op = "matmul", activations = "bf16" }]
