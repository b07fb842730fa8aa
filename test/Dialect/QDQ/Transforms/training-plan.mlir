// RUN: quant-opt %s --qdq-insert-fake-quant='recipe=%source/docs/examples/w4a4.toml print-plan' \
// RUN:   --verify-diagnostics -o /dev/null | tr -d ' \n' | FileCheck %s

// The two layers share their input's quantizer, and the second call of one adds none.
// CHECK: "calls":{"k.linear0":[0,2],"outer.matmul0":[],"q.linear0":[0,1]}
// CHECK-SAME: {"axes":null,"call":"q.linear0","device":"cuda:1","format":"uint4","has_zero_point":true,
// CHECK-SAME: "is_learned":true,"is_weight":false,"keeps_zeros":false,"momentum":0,"role":"input","symmetric":false}
// CHECK-SAME: {"axes":[-1],"call":"q.linear0","device":"cuda:1","format":"int4","has_zero_point":false,
// CHECK-SAME: "role":"weight","shape":[4,4],"symmetric":true,"weight":"w"}
// CHECK-SAME: {"axes":[-1],"call":"k.linear0",{{[^}]*}}}],
// CHECK-SAME: "schedule":{"freeze_batch_norm":1.8,"freeze_ranges":null,"start":0}

qdq.global @w : tensor<4x4xf32> {qdq.device = #qdq.device<cuda:1>}

func.func @f(%x: tensor<4x4xf32> {qdq.device = #qdq.device<cuda:1>}, %k: tensor<4x4xf32> {qdq.weight = "k"},
             %one: tensor<1x1xf32>) {
  %w = qdq.load @w : tensor<4x4xf32>
  %0 = aten.call "linear"(input = %x, weight = %w) {qdq.call = "q.linear0"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %1 = aten.call "linear"(input = %x, weight = %k) {qdq.call = "k.linear0"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %2 = aten.call "linear"(input = %1, weight = %w) {qdq.call = "q.linear0"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %3 = aten.call "mm"(self = %one, mat2 = %one) {qdq.call = "outer.matmul0"} : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  // expected-warning @+1 {{training cannot reach a matmul in module 'script', so it stays in float}}
  %4 = aten.call "mm"(self = %0, mat2 = %2) {qdq.module = "script"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}
