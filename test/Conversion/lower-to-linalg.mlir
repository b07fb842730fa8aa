// RUN: quant-opt %s --split-input-file --qdq-lower-to-linalg --verify-diagnostics -o %t
// RUN: mlir-opt %t --split-input-file | FileCheck %s --implicit-check-not=aten.call --implicit-check-not=qdq.device

// CHECK: ml_program.global private @w(#{{.*}}extern{{.*}}) : tensor<9x4xf32>
qdq.global @w : tensor<9x4xf32> {qdq.device = #qdq.device<cpu>}
// CHECK: ml_program.global private mutable @range(dense<
qdq.global mutable @range : tensor<2xf32> = dense<[0.0, 1.0]> : tensor<2xf32>

// CHECK-LABEL: func @globals_and_regions
// CHECK: %[[W:.*]] = ml_program.global_load @w
// CHECK: cf.assert %{{.*}}, "a token id is out of range for the rows of the embedding in module 'embed'"
// CHECK-NEXT: tensor.extract %[[W]]
// CHECK: ml_program.global_store @range
func.func @globals_and_regions(%ids: tensor<?xi64> {qdq.device = #qdq.device<cpu>}, %n: index) -> (tensor<?x4xf32> {qdq.device = #qdq.device<cpu>}) {
  %w = qdq.load @w : tensor<9x4xf32>
  %y = qdq.autocast cpu off -> tensor<?x4xf32> {
    %rows = aten.call "embedding"(weight = %w, indices = %ids) sizes(%n) {qdq.module = "embed"} : (tensor<9x4xf32>, tensor<?xi64>) -> tensor<?x4xf32>
    qdq.yield %rows : tensor<?x4xf32>
  }
  qdq.observe %y into @range : tensor<?x4xf32>
  %moved = qdq.transfer %y : tensor<?x4xf32> to #qdq.device<cpu>
  return %moved : tensor<?x4xf32>
}

// -----

// CHECK-LABEL: func @fallback
// CHECK: %[[SIZES:.*]] = tensor.empty(%arg1)
// CHECK: call @aten.logcumsumexp.default(%arg0, %[[SIZES]]) {kernel.destinations}
// CHECK: call @aten.logcumsumexp.default(
// CHECK: func.func private @aten.logcumsumexp.default({{.*}} attributes {qdq.fallback = "
// CHECK-NOT: func.func
func.func @fallback(%x: tensor<?xf32>, %n: index) -> tensor<?xf32> {
  %dead = aten.call "digamma"(self = %x) sizes(%n) : (tensor<?xf32>) -> tensor<?xf32>
  // expected-warning @+1 {{'aten.logcumsumexp.default' has no lowering, and is left to PyTorch}}
  %0 = aten.call "logcumsumexp"(self = %x, dim = 0) sizes(%n) : (tensor<?xf32>) -> tensor<?xf32>
  %1 = aten.call "logcumsumexp"(self = %0, dim = 0) sizes(%n) : (tensor<?xf32>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}

// -----

func.func @autocast() {
  // expected-error @+1 {{cannot lower a region that autocasts to 'bf16'; run qdq-autocast first}}
  qdq.autocast cpu to bf16 {}
  return
}
