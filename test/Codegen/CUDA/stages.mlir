// One integer matmul, after each pass that generates code.

// DEFINE: %{formed} = quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices --qdq-normalize-linalg \
// DEFINE:   --qdq-cuda-assign-devices --qdq-cuda-prepare-matmuls --qdq-hoist-constants --qdq-form-kernels
// RUN: %{formed} --qdq-configure-kernels --qdq-host-plan-memory --qdq-cuda-emit-kernels | FileCheck %s --check-prefix=EMIT
// RUN: %{formed} --qdq-configure-kernels=arch=sm_100 --qdq-host-plan-memory --qdq-cuda-emit-kernels=arch=sm_100 \
// RUN:   | FileCheck %s --check-prefix=LATER --implicit-check-not=wgmma
// RUN: not %{formed} --qdq-host-plan-memory --qdq-cuda-emit-kernels 2>&1 | FileCheck %s --check-prefix=EARLY
// RUN: quant-opt %s --qdq-lower-to-cuda=arch=sm_89 | FileCheck %s --check-prefix=PTX --implicit-check-not=qdq_host.service
// RUN: not quant-opt %s --qdq-lower-to-cuda=arch=sm_75 2>&1 | FileCheck %s --check-prefix=OLD

// EMIT-LABEL: func @forward() {
// EMIT: qdq_host.service launch @matmul_0
// EMIT-LABEL: func @qdq_initialize() {
// EMIT: qdq_host.service device_buffer
// EMIT: qdq_host.service copy
// EMIT-LABEL: func private @matmul_0(
// EMIT: qdq_host.service launch_grid @matmul_0_gemv
// EMIT: qdq_host.service specific_capability
// EMIT: qdq_host.service launch_grid @matmul_0_wide
// EMIT: qdq_host.service launch_grid @matmul_0_large
// EMIT: qdq_host.service launch_grid @matmul_0_small
// EMIT-LABEL: gpu.module @sm_80
// EMIT: gpu.func @matmul_0_large
// EMIT: nvgpu.device_async_copy
// EMIT: nvgpu.ldmatrix
// EMIT: nvvm.mma.sync
// EMIT-LABEL: gpu.module @sm_90a
// EMIT: nvvm.wgmma.mma_async

// LATER: gpu.module @sm_100

// PTX: llvm.func @forward(%{{.*}}: !llvm.ptr)
// PTX: gpu.binary @sm_89 {{.*}}.target sm_89{{.*}}mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32
// PTX: gpu.binary @sm_90a {{.*}}.target sm_90a{{.*}}wgmma.mma_async.sync.aligned.m64n128k32.s32.s8.s8

// EARLY: needs a last configuration that takes all sizes on every GPU

// OLD: there is no CUDA architecture 'sm_75'; the choices are sm_80,

ml_program.global private @w(#ml_program.extern<tensor<256x256xi8>>) : tensor<256x256xi8>

func.func @forward(%x: tensor<?x256xi8>, %init: tensor<?x256xi32>) -> tensor<?x256xi32> {
  %w = ml_program.global_load @w : tensor<256x256xi8>
  %y = linalg.matmul ins(%x, %w : tensor<?x256xi8>, tensor<256x256xi8>) outs(%init : tensor<?x256xi32>) -> tensor<?x256xi32>
  return %y : tensor<?x256xi32>
}
