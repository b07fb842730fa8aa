// RUN: quant-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{'isa' has to be generic, avx2, avxvnni, avx512vnni, amx, neon, dotprod or i8mm, but is 'sse9'}}
#config = #qdq_kernel.cpu_gemm<isa = "sse9", m = 6, n = 16, block_rows = 132, block_bytes = 4096, chunk_rows = 24, gemv_rows = 3>

// -----

// expected-error @+1 {{'n' has to be from 8 to 16, but is 4}}
#config = #qdq_kernel.cpu_gemm<isa = "avx2", m = 6, n = 4, block_rows = 132, block_bytes = 4096, chunk_rows = 24, gemv_rows = 3>

// -----

// expected-error @+1 {{'gemv_rows' has to be from 0 to 24, but is 25}}
#config = #qdq_kernel.cpu_gemm<isa = "avx2", m = 6, n = 16, block_rows = 132, block_bytes = 4096, chunk_rows = 24, gemv_rows = 25>

// -----

// expected-error @+1 {{'overlap_parts' has to be from 0 to 65536, but is -1}}
#config = #qdq_kernel.cpu_gemm<isa = "avx512vnni", m = 6, n = 64, block_rows = 132, block_bytes = 4096, chunk_rows = 24, gemv_rows = 3, overlap_parts = -1>

// -----

// expected-error @+1 {{'n' has to be a power of two, but is 12}}
#config = #qdq_kernel.cpu_attention<isa = "generic", m = 2, n = 12, queries = 8>

// -----

// expected-error @+1 {{'task_elements' has to be a multiple of 16, but is 100}}
#config = #qdq_kernel.cpu_rows<task_elements = 100>

// -----

// expected-error @+1 {{'task_updates' has to be from 1}}
#config = #qdq_kernel.cpu_scatter<task_updates = 0, task_columns = 16>

// -----

// expected-error @+1 {{'name' has to be letters and digits}}
#config = #qdq_kernel.gpu_gemm<name = "a b", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 32, warp_n = 32, lanes = 4, unroll = 1>

// -----

// expected-error @+1 {{'warp_m' has to be from 16 to 64, but is 128}}
#config = #qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 128, warp_n = 32, lanes = 4, unroll = 1>

// -----

// expected-error @+1 {{its 512 threads have to copy from 8 rows to a whole side of the tile}}
#config = #qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 16, warp_n = 16, lanes = 4, unroll = 1>

// -----

// expected-error @+1 {{'arch' has to be a target that adds variants to older ones}}
#config = #qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 32, warp_n = 32, lanes = 4, unroll = 1, arch = "sm_80">

// -----

// expected-error @+1 {{'warpgroup' needs an 'arch' that has wgmma}}
#config = #qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 32, warp_n = 32, lanes = 4, unroll = 1, warpgroup = true>

// -----

// expected-error @+1 {{'warpgroup' needs an 'm' from 4 x warp_m, warp_n = n}}
#config = #qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 32, warp_n = 32, lanes = 4, unroll = 1, warpgroup = true, arch = "sm_90a">

// -----

// expected-error @+1 {{'split_k' has to be from 4 to 32, but is 2}}
#config = #qdq_kernel.gpu_gemv<name = "a", max_m = 8, split_k = 2, run = 16, runs_in_flight = 1, resident_blocks = 1>

// -----

// expected-error @+1 {{'unrolled' needs a team}}
#config = #qdq_kernel.gpu_rows<name = "a", threads = 64, lanes = 4, unrolled = true>

// -----

// expected-error @+1 {{'threads' has to be a multiple of 32, but is 48}}
#config = #qdq_kernel.gpu_scatter<name = "a", threads = 48>

// -----

!t = tensor<4x4xf32>

// expected-error @+1 {{has 3 : i64, which is no configuration}}
qdq_kernel.func private @no_config(%x: !t, %out: !t) -> !t attributes {configs = [3]} {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

// expected-error @+1 {{which is for 'qdq_kernel.matmul' on the CPU}}
qdq_kernel.func private @other_stage(%x: !t, %out: !t) -> !t attributes {
    configs = [#qdq_kernel.cpu_gemm<isa = "avx2", m = 6, n = 16, block_rows = 132, block_bytes = 4096, chunk_rows = 24, gemv_rows = 3>]} {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

// expected-error @+1 {{which is for 'qdq_kernel.matmul' on a GPU}}
qdq_kernel.func private @other_device(%x: !t, %out: !t) -> !t attributes {
    configs = [#qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 32, warp_n = 32, lanes = 4, unroll = 1>]} {
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

// expected-error @+1 {{which needs a reduction that leaves this loop alone}}
qdq_kernel.func private @no_reduction(%x: !t, %out: !t) -> !t attributes {
    configs = [#qdq_kernel.cpu_columns<loop = 0>]} {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<3x3xf32>

// expected-error @+1 {{which needs operands as qdq-cuda-prepare-matmuls leaves them}}
qdq_kernel.func private @k_is_not_padded(%x: !t, %out: !t) -> !t attributes {qdq_kernel.gpu = #qdq.device<cuda:0>,
    configs = [#qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 32, warp_n = 32, lanes = 1, unroll = 1>]} {
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (k, n)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

// expected-error @+1 {{which needs a static K that its run divides}}
qdq_kernel.func private @short_k(%x: !t, %out: !t) -> !t attributes {qdq_kernel.gpu = #qdq.device<cuda:0>,
    configs = [#qdq_kernel.gpu_gemv<name = "a", max_m = 8, split_k = 4, run = 16, runs_in_flight = 1, resident_blocks = 1>]} {
  %y = qdq_kernel.matmul f32 x f32 batch [] m [0] n 1 k [2] init(%out : !t, affine_map<(m, n, k) -> (m, n)>) -> !t
    lhs affine_map<(m, n, k) -> (m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(m, n, k) -> (n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: !t): qdq_kernel.yield %acc : !t }
  qdq_kernel.yield %y : !t
}

// -----

!t = tensor<4x4xf32>

// expected-error @+1 {{which needs reductions if it has a team}}
qdq_kernel.func private @idle_team(%x: !t, %out: !t) -> !t attributes {qdq_kernel.gpu = #qdq.device<cuda:0>,
    configs = [#qdq_kernel.gpu_rows<name = "a", threads = 64, lanes = 4, team = 32>]} {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0, 1>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

// expected-error @+1 {{several 'key_warps' need 'split_blocks'}}
#config = #qdq_kernel.gpu_attention<name = "a", rows = 16, keys = 16, lanes = 2, key_warps = 4>

// -----

// expected-error @+1 {{'isa' has to be}}
#config = #qdq_kernel.cpu_stencil<isa = "sse9">

// -----

!t = tensor<64xf32>

// expected-error @+1 {{which needs elementwise ops on several rows}}
qdq_kernel.func private @one_row(%x: !t, %out: !t) -> !t attributes {
    configs = [#qdq_kernel.cpu_stencil<isa = "avx2">]} {
  %y = qdq_kernel.rows -> !t {
    %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
        ins(%x : !t) outs(%out : !t) attrs = {qdq_kernel.loops = array<i64: 0>} {
    ^bb0(%a: f32, %b: f32):
      linalg.yield %a : f32
    } -> !t
    qdq_kernel.yield %0 : !t
  }
  qdq_kernel.yield %y : !t
}

// -----

// expected-error @+1 {{'overlaps_on' needs a target that overlaps launches}}
#config = #qdq_kernel.gpu_gemv<name = "a", max_m = 1, split_k = 4, run = 16, runs_in_flight = 1, resident_blocks = 1, overlaps_on = "sm_80">

// -----

!t = tensor<2x4x16xf16>

// expected-error @+1 {{which needs one matmul without batch loops, to split its K}}
qdq_kernel.func private @split_batch(%x: !t, %out: tensor<2x4x4xf32>) -> tensor<2x4x4xf32> attributes {qdq_kernel.gpu = #qdq.device<cuda:0>,
    configs = [#qdq_kernel.gpu_gemm<name = "a", m = 64, n = 64, group_m = 8, k_bytes = 64, stages = 4, warp_m = 32, warp_n = 32, lanes = 4, unroll = 1, split_k = 2>]} {
  %y = qdq_kernel.matmul f16 x f16 batch [0] m [1] n 2 k [3] init(%out : tensor<2x4x4xf32>, affine_map<(b, m, n, k) -> (b, m, n)>) -> tensor<2x4x4xf32>
    lhs affine_map<(b, m, n, k) -> (b, m, k)> { qdq_kernel.yield %x : !t }
    rhs affine_map<(b, m, n, k) -> (b, n, k)> { qdq_kernel.yield %x : !t }
    epilogue { ^bb0(%acc: tensor<2x4x4xf32>): qdq_kernel.yield %acc : tensor<2x4x4xf32> }
  qdq_kernel.yield %y : tensor<2x4x4xf32>
}

// -----

// expected-error @+1 {{'i8mm' takes rows in pairs, so their numbers have to be even}}
#config = #qdq_kernel.cpu_attention<isa = "i8mm", m = 4, n = 16, queries = 9>
