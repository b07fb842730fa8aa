// RUN: quant-opt %s --qdq-host-plan-memory | FileCheck %s

qdq_kernel.func private @step(%x: tensor<16xf32>, %out: tensor<16xf32>) -> tensor<16xf32> {
  %y = qdq_kernel.rows -> tensor<16xf32> {
    %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
        ins(%x : tensor<16xf32>) outs(%out : tensor<16xf32>) attrs = {qdq_kernel.loops = array<i64: 0>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> tensor<16xf32>
    qdq_kernel.yield %0 : tensor<16xf32>
  }
  qdq_kernel.yield %y : tensor<16xf32>
}

// Three intermediates take two slots, and the last result is written in place.
// CHECK-LABEL: func @chain() {
// CHECK: %[[IN:.*]] = qdq_host.service input(
// CHECK: %[[OUT:.*]] = qdq_host.service output(
// CHECK: %[[SAME:.*]] = qdq_host.service output(
// CHECK: %[[ARENA:.*]] = qdq_host.service arena(%c128)
// CHECK: %[[A:.*]] = memref.view %[[ARENA]]
// CHECK: %[[B:.*]] = memref.view %[[ARENA]]
// CHECK: launch @step(%{{[^,]*}}, %[[IN]], %[[A]])
// CHECK: launch @step(%{{[^,]*}}, %[[A]], %[[B]])
// CHECK: launch @step(%{{[^,]*}}, %[[B]], %[[A]])
// CHECK: launch @step(%{{[^,]*}}, %[[A]], %[[OUT]])
// CHECK: memref.view %[[IN]]
// CHECK: memref.view %[[SAME]]
// CHECK: memref.copy
func.func @chain(%x: tensor<16xf32>) -> (tensor<16xf32>, tensor<16xf32>) {
  %e = tensor.empty() : tensor<16xf32>
  %0 = qdq_kernel.launch @step ins(%x : tensor<16xf32>) outs(%e : tensor<16xf32>)
  %1 = qdq_kernel.launch @step ins(%0 : tensor<16xf32>) outs(%e : tensor<16xf32>)
  %2 = qdq_kernel.launch @step ins(%1 : tensor<16xf32>) outs(%e : tensor<16xf32>)
  %3 = qdq_kernel.launch @step ins(%2 : tensor<16xf32>) outs(%e : tensor<16xf32>)
  return %3, %x : tensor<16xf32>, tensor<16xf32>
}
