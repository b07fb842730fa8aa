// A GEMM whose tile is set by hand is compiled with that tile, and is right.

// RUN: split-file %s %t
// RUN: %python %S/Inputs/gemm_case.py inputs | xargs %tensors write %t/in
// RUN: %python %S/Inputs/gemm_case.py expected > %t/expected
// DEFINE: %{check} = quant-run %t/model.qdq --input %t/in --output %t/out && %tensors print %t/out | diff - %t/expected

// RUN: quant-compile %t/on-cpu.mlir -o %t/model.qdq
// RUN: %{check}
// RUN: env QDQ_CPU=generic %{check}
// RUN: quant-opt %t/on-cpu.mlir --qdq-host-plan-memory --qdq-cpu-emit-kernels=isa=avx2 | FileCheck %s --check-prefix=CPU

// Five rows of one vector, where the default has six of two.
// CPU-LABEL: func private @microkernel_i8
// CPU: scf.for
// CPU-COUNT-5: qdq_cpu.dot
// CPU-NEXT: scf.yield

// RUN: quant-opt %t/plain.mlir --qdq-to-cuda-kernels \
// RUN:   | sed 's/configs = \[.*\]/configs = [#qdq_kernel.gpu_gemm<name = "mine", m = 32, n = 64, group_m = 2, k_bytes = 128, stages = 3, warp_m = 16, warp_n = 32, lanes = 2, unroll = 2>]/' \
// RUN:   > %t/on-gpu.mlir
// RUN: quant-compile %t/on-gpu.mlir --target cuda -o %t/model.qdq
// RUN: %{check}
// RUN: FileCheck %s --check-prefix=GPU --implicit-check-not=.entry < %t/model.qdq/cuda-sm_80.ptx

// Four warps, each of 16 x 32.
// GPU: .entry matmul_0_mine
// GPU: .maxntid 128

//--- on-cpu.mlir
!x = tensor<?x160xi8>
!w = tensor<72x160xi8>
!y = tensor<?x72xi32>

func.func @main(%x: !x {qdq.name = "x"}, %w: !w {qdq.name = "w"}) -> !y {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !x
  %empty = tensor.empty(%m) : !y
  %y = qdq_kernel.launch @gemm ins(%x, %w : !x, !w) outs(%empty : !y)
  return %y : !y
}

qdq_kernel.func private @gemm(%x: !x, %w: !w, %out: !y) -> !y attributes {configs = [
    #qdq_kernel.cpu_gemm<isa = "generic", m = 3, n = 4, block_rows = 7, block_bytes = 4096, chunk_rows = 3, gemv_rows = 0>,
    #qdq_kernel.cpu_gemm<isa = "avx2", m = 5, n = 8, block_rows = 20, block_bytes = 65536, chunk_rows = 10, gemv_rows = 0>,
    #qdq_kernel.cpu_gemm<isa = "avx512vnni", m = 9, n = 32, block_rows = 36, block_bytes = 65536, chunk_rows = 18, gemv_rows = 0>]} {
  %zeros = linalg.generic {indexing_maps = [affine_map<(m, n) -> (m, n)>], iterator_types = ["parallel", "parallel"]} outs(%out : !y) {
  ^bb0(%old: i32):
    %zero = arith.constant 0 : i32
    linalg.yield %zero : i32
  } -> !y
  %y = qdq_kernel.matmul si8 x si8 batch [] m [0] n 1 k [2] init(%zeros : !y, affine_map<(m, n, k) -> (m, n)>) -> !y
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !x }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %w : !w }
    epilogue {
    ^bb0(%sums: !y):
      qdq_kernel.yield %sums : !y
    }
  qdq_kernel.yield %y : !y
}

//--- plain.mlir
func.func @main(%x: tensor<?x160xi8> {qdq.name = "x"}, %w: tensor<72x160xi8> {qdq.name = "w"}) -> tensor<?x72xi32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %m = tensor.dim %x, %c0 : tensor<?x160xi8>
  %zeros = tensor.splat %zero[%m] : tensor<?x72xi32>
  %y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]
      ins(%x, %w : tensor<?x160xi8>, tensor<72x160xi8>) outs(%zeros : tensor<?x72xi32>) -> tensor<?x72xi32>
  return %y : tensor<?x72xi32>
}
