// RUN: quant-opt %s --qdq-cpu-plan-memory | FileCheck %s

func.func private @step(tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>

// Three intermediates take two slots, and the last result is written in place.
// CHECK-LABEL: func @chain() {
// CHECK: %[[IN:.*]] = qdq_cpu.service input(
// CHECK: %[[OUT:.*]] = qdq_cpu.service output(
// CHECK: %[[SAME:.*]] = qdq_cpu.service output(
// CHECK: %[[ARENA:.*]] = qdq_cpu.service arena(%c128)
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
  %0 = call @step(%x, %e) {kernel.destinations} : (tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>
  %1 = call @step(%0, %e) {kernel.destinations} : (tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>
  %2 = call @step(%1, %e) {kernel.destinations} : (tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>
  %3 = call @step(%2, %e) {kernel.destinations} : (tensor<16xf32>, tensor<16xf32>) -> tensor<16xf32>
  return %3, %x : tensor<16xf32>, tensor<16xf32>
}
