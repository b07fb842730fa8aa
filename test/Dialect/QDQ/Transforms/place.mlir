// RUN: quant-opt %s --split-input-file --qdq-place --qdq-verify-placement -o %t
// RUN: FileCheck %s --implicit-check-not=qdq.transfer < %t
// RUN: quant-opt %t --split-input-file --qdq-place -o %t.again && diff %t %t.again

// RUN: quant-opt %s --split-input-file --qdq-place=device=CUDA:3 --qdq-verify-placement \
// RUN:   | FileCheck %s --check-prefix=ALL --implicit-check-not=qdq.transfer \
// RUN:       --implicit-check-not='<cpu>' --implicit-check-not='<meta>' --implicit-check-not='cuda:{{[01]}}'
// ALL: func.func @weight_moves_once({{.*}}cuda:3

// RUN: not quant-opt %s --split-input-file --qdq-place=device=tpu 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: unknown device 'tpu'; expected cpu, meta, cuda or cuda:N

qdq.global @w : tensor<4x4xf32> {qdq.device = #qdq.device<cuda:0>}

// Once for each destination, however often it is loaded.
// CHECK-LABEL: func.func @weight_moves_once
// CHECK-SAME: -> (tensor<4xf32> {qdq.device = #qdq.device<cpu>}, tensor<4xf32> {qdq.device = #qdq.device<cuda:1>})
// CHECK: %[[W:.*]] = qdq.load @w
// CHECK-DAG: %[[HOST:.*]] = qdq.transfer %[[W]] {{.*}}<cpu>
// CHECK-DAG: %[[OTHER:.*]] = qdq.transfer %[[W]] {{.*}}<cuda:1>
// CHECK-NOT: qdq.load
// CHECK-COUNT-2: weight = %[[HOST]]
// CHECK: weight = %[[OTHER]]
func.func @weight_moves_once(%x: tensor<4xf32> {qdq.device = #qdq.device<cpu>},
                             %y: tensor<4xf32> {qdq.device = #qdq.device<cuda:1>}) -> (tensor<4xf32>, tensor<4xf32>) {
  %w = qdq.load @w : tensor<4x4xf32>
  %0 = aten.call "linear"(input = %x, weight = %w) : (tensor<4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
  %again = qdq.load @w : tensor<4x4xf32>
  %1 = aten.call "linear"(input = %0, weight = %again) : (tensor<4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
  %2 = aten.call "linear"(input = %y, weight = %w) : (tensor<4xf32>, tensor<4x4xf32>) -> tensor<4xf32>
  return %1, %2 : tensor<4xf32>, tensor<4xf32>
}

// -----

qdq.global @w : tensor<4x4xf32> {qdq.device = #qdq.device<cpu>}

// CHECK-LABEL: func.func @outside_loops
// CHECK: linalg.transpose
// CHECK: qdq.transfer
// CHECK: scf.for
// CHECK: scf.for
// CHECK-NEXT: linalg.matmul
func.func @outside_loops(%x: tensor<4x4xf32> {qdq.device = #qdq.device<cuda:0>}, %n: index) -> tensor<4x4xf32> {
  %empty = tensor.empty() : tensor<4x4xf32>
  %0 = scf.for %i = %n to %n step %n iter_args(%outer = %x) -> tensor<4x4xf32> {
    %1 = scf.for %j = %n to %n step %n iter_args(%inner = %outer) -> tensor<4x4xf32> {
      %w = qdq.load @w : tensor<4x4xf32>
      %t = linalg.transpose ins(%w : tensor<4x4xf32>) outs(%empty : tensor<4x4xf32>) permutation = [1, 0]
      %2 = linalg.matmul ins(%inner, %t : tensor<4x4xf32>, tensor<4x4xf32>) outs(%inner : tensor<4x4xf32>) -> tensor<4x4xf32>
      scf.yield %2 : tensor<4x4xf32>
    }
    scf.yield %1 : tensor<4x4xf32>
  }
  return %0 : tensor<4x4xf32>
}

// CHECK-LABEL: func.func @loop_follows_its_body
// CHECK: qdq.transfer %arg0 {{.*}}<cuda:0>
// CHECK: scf.for
func.func @loop_follows_its_body(%x: tensor<4xf32> {qdq.device = #qdq.device<cpu>}, %n: index) -> tensor<4xf32> {
  %0 = scf.for %i = %n to %n step %n iter_args(%carried = %x) -> tensor<4xf32> {
    %1 = math.exp %carried {qdq.device = #qdq.device<cuda:0>} : tensor<4xf32>
    scf.yield %1 : tensor<4xf32>
  }
  return %0 : tensor<4xf32>
}

// -----

// CHECK-LABEL: func.func @codes_move
// CHECK-DAG: %[[CODES:.*]] = qdq.transfer %arg1 : tensor<1x4x4xi8>
// CHECK-DAG: %[[SCALE:.*]] = qdq.transfer %arg2 : tensor<f32>
// CHECK: %[[W:.*]] = qdq.dequantize %[[CODES]], %[[SCALE]] {{.*}}cuda:0
// CHECK-NOT: qdq.dequantize
// CHECK: tosa.matmul %arg0, %[[W]]
func.func @codes_move(%x: tensor<1x4x4xf32> {qdq.device = #qdq.device<cuda:0>},
                      %q: tensor<1x4x4xi8> {qdq.device = #qdq.device<cpu>, qdq.weight = "q"},
                      %s: tensor<f32> {qdq.device = #qdq.device<cpu>, qdq.weight = "s"}) -> tensor<1x4x4xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %w = qdq.dequantize %q, %s format(#qdq.int<8>) : tensor<1x4x4xi8>, tensor<f32> -> tensor<1x4x4xf32>
  %0 = tosa.matmul %x, %w, %zero, %zero : (tensor<1x4x4xf32>, tensor<1x4x4xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x4x4xf32>
  return %0 : tensor<1x4x4xf32>
}

// -----

// CHECK: qdq.global mutable @range {{.*}}cuda:1
// CHECK: qdq.global @scale {{.*}}cuda:1
// CHECK: qdq.global @unused {{.*}}cpu
qdq.global mutable @range : tensor<2xf32>
qdq.global @scale : tensor<f32>
qdq.global @unused : tensor<f32>

// CHECK-LABEL: func.func @state_follows
// CHECK-SAME: %arg1: tensor<4xf32> {qdq.device = #qdq.device<cuda:1>}
// CHECK: qdq.observe {{.*}}cuda:1
// CHECK: qdq.fake_quant {{.*}}cuda:1
func.func @state_follows(%x: tensor<4xf32> {qdq.device = #qdq.device<cuda:1>}, %mask: tensor<4xf32>) -> tensor<4xf32> {
  qdq.observe %x into @range : tensor<4xf32>
  %scale = qdq.load @scale : tensor<f32>
  %0 = qdq.fake_quant %x, %scale format(#qdq.int<8>) : tensor<4xf32>, tensor<f32>
  %1 = arith.mulf %0, %mask : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

// The sum is made where it is needed, which saves moving it too.
// CHECK-LABEL: func.func @looks_ahead
// CHECK: qdq.transfer %arg0 {{.*}}<cpu>
func.func @looks_ahead(%a: tensor<4xf32> {qdq.device = #qdq.device<cuda:0>}, %b: tensor<4xf32> {qdq.device = #qdq.device<cpu>})
    -> (tensor<4xf32> {qdq.device = #qdq.device<cpu>}) {
  %0 = arith.addf %a, %b : tensor<4xf32>
  %1 = math.exp %0 : tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: func.func @existing_transfers
// CHECK: %[[MOVED:.*]] = qdq.transfer %arg0 {{.*}}<cuda:0>
// CHECK: return %[[MOVED]], %[[MOVED]], %arg0, %[[MOVED]]
func.func @existing_transfers(%x: tensor<4xf32> {qdq.device = #qdq.device<cpu>})
    -> (tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32> {qdq.device = #qdq.device<cuda:0>}) {
  %0 = qdq.transfer %x : tensor<4xf32> to #qdq.device<cuda:0>
  %1 = qdq.transfer %x : tensor<4xf32> to #qdq.device<cuda:0>
  %2 = qdq.transfer %1 : tensor<4xf32> to #qdq.device<cpu>
  return %0, %1, %2, %x : tensor<4xf32>, tensor<4xf32>, tensor<4xf32>, tensor<4xf32>
}

// -----

// A region goes on governing its ops.
// CHECK-LABEL: func.func @made_inside
// CHECK: qdq.transfer {{.*}}<cpu>
// ALL-LABEL: func.func @made_inside
// ALL: "arange"({{.*}}device = #qdq.device<cuda:3>
// ALL: qdq.autocast cuda off
func.func @made_inside(%x: tensor<4xf32> {qdq.device = #qdq.device<cpu>}) -> tensor<4xf32> {
  %0 = aten.call "arange"(end = 4, device = #qdq.device<cuda:0>) : () -> tensor<4xf32>
  %1 = qdq.autocast cpu off -> tensor<4xf32> {
    %2 = arith.addf %x, %0 : tensor<4xf32>
    qdq.yield %2 : tensor<4xf32>
  }
  return %1 : tensor<4xf32>
}
