// RUN: quant-opt %s --qdq-to-cpu-kernels | FileCheck %s --check-prefix=CPU
// RUN: quant-opt %s --qdq-to-cuda-kernels | FileCheck %s --check-prefixes=GPU,SPECIFIC
// RUN: quant-opt %s --qdq-to-cuda-kernels=arch=sm_100 | FileCheck %s --check-prefix=GPU --implicit-check-not=warpgroup

// What is there stays.
// RUN: quant-opt %s --qdq-to-cpu-kernels | sed 's/"avx2", m = 6/"avx2", m = 3/' \
// RUN:   | quant-opt --qdq-configure-kernels | FileCheck %s --check-prefix=KEPT --implicit-check-not='"avx2", m = 6'
// KEPT: isa = "avx2", m = 3

// CPU: func private @matmul_0{{.*}}cpu_gemm<isa = "generic", m = 2, n = 16,
// CPU-SAME: cpu_gemm<isa = "avx2", m = 6, n = 16,
// CPU-SAME: cpu_gemm<isa = "avx512vnni", m = 6, n = 64,
// GPU: func private @matmul_1{{.*}}gpu_gemv<name = "gemv", max_m = 8,
// GPU-SAME: gpu_gemm<name = "skinny", m = 32, n = 32, {{[^>]*}}max_m = 32
// SPECIFIC-SAME: gpu_gemm<name = "wide", {{[^>]*}}warpgroup = true, arch = "sm_90a">
// GPU-SAME: gpu_gemm<name = "large", m = 128, n = 128,
// GPU-SAME: gpu_gemm<name = "small", m = 64, n = 64,
func.func @gemm(%x: tensor<?x256xi8>, %w: tensor<256x256xi8> {qdq.weight = "w"}, %init: tensor<?x256xi32>) -> tensor<?x256xi32> {
  %y = linalg.matmul ins(%x, %w : tensor<?x256xi8>, tensor<256x256xi8>) outs(%init : tensor<?x256xi32>) -> tensor<?x256xi32>
  return %y : tensor<?x256xi32>
}

// CPU: func private @rows_{{.*}}cpu_rows<
// GPU: func private @rows_{{.*}}gpu_rows<{{[^>]*}}team =
func.func @along_rows(%x: tensor<?x64xf32>, %init: tensor<?xf32>) -> tensor<?xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?x64xf32>) outs(%init : tensor<?xf32>) dimensions = [1]
  return %y : tensor<?xf32>
}

// CPU: func private @rows_{{.*}}cpu_columns<loop = 1>
func.func @across_rows(%x: tensor<?x64xf32>, %init: tensor<64xf32>) -> tensor<64xf32> {
  %y = linalg.reduce { arith.addf } ins(%x : tensor<?x64xf32>) outs(%init : tensor<64xf32>) dimensions = [0]
  return %y : tensor<64xf32>
}
