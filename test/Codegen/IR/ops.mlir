// RUN: quant-opt %s | quant-opt | FileCheck %s
// RUN: quant-opt %s --mlir-print-op-generic | quant-opt | FileCheck %s

!t = tensor<4x4xf32>

// CHECK-LABEL: qdq_kernel.func private @attend
// CHECK-SAME: configs = [#qdq_kernel.cpu_attention<isa = "generic", m = 2, n = 16, queries = 8>]
// CHECK: qdq_kernel.attention kv_group 1 -> tensor<4x4xf32> {
// CHECK: qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%arg1 : tensor<4x4xf32>, #{{.*}}) -> tensor<4x4xf32> lhs
// CHECK: qdq_kernel.rows -> tensor<4x4xf32> {
qdq_kernel.func private @attend(%x: !t, %out: !t) -> !t attributes {
    configs = [#qdq_kernel.cpu_attention<isa = "generic", m = 2, n = 16, queries = 8>]} {
  %y = qdq_kernel.attention kv_group 1 -> !t {
    %scores = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    %weights = qdq_kernel.rows -> !t {
      %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
          ins(%scores : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
      ^bb0(%a: f32, %b: f32):
        linalg.yield %a : f32
      } -> !t
      qdq_kernel.yield %0 : !t
    }
    %mixed = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
      lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %weights : !t }
      rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
      epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
    qdq_kernel.yield %mixed : !t
  }
  qdq_kernel.yield %y : !t
}

func.func private @body(%out: !t) -> !t attributes {qdq_kernel.body} {
  return %out : !t
}

func.func private @step(%i: index, %out: !t) -> !t attributes {qdq_kernel.body} {
  return %out : !t
}

// CHECK-LABEL: func @callers
// CHECK: qdq_kernel.launch @attend ins(%arg0 : tensor<4x4xf32>) outs(%arg0 : tensor<4x4xf32>)
// CHECK: qdq_kernel.repeat @step count(%arg1 : index) outs(%0 : tensor<4x4xf32>)
// CHECK: qdq_kernel.branch if(%arg2 : tensor<i1>) @body else @body outs(%1 : tensor<4x4xf32>)
func.func @callers(%x: !t, %n: index, %c: tensor<i1>) -> !t {
  %0 = qdq_kernel.launch @attend ins(%x : !t) outs(%x : !t)
  %1 = qdq_kernel.repeat @step count(%n : index) outs(%0 : !t)
  %2 = qdq_kernel.branch if(%c : tensor<i1>) @body else @body outs(%1 : !t)
  return %2 : !t
}
