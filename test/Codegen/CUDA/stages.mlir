// One integer product, after each pass that generates code.

// DEFINE: %{planned} = quant-opt %s --qdq-cuda-choose-devices --qdq-lower-to-linalg=keep-devices --qdq-normalize-linalg \
// DEFINE:   --qdq-cuda-assign-devices --qdq-cuda-prepare-contractions --qdq-hoist-constants --qdq-form-kernels --qdq-cpu-plan-memory
// RUN: %{planned} --qdq-cuda-emit-kernels | FileCheck %s --check-prefix=EMIT
// RUN: %{planned} --qdq-cuda-emit-kernels=arch=sm_100 | FileCheck %s --check-prefix=LATER --implicit-check-not=wgmma
// RUN: quant-opt %s --qdq-lower-to-cuda=arch=sm_89 | FileCheck %s --check-prefix=PTX --implicit-check-not=qdq_cpu.service
// RUN: not quant-opt %s --qdq-lower-to-cuda=arch=sm_75 2>&1 | FileCheck %s --check-prefix=OLD

// EMIT-LABEL: func @forward() {
// EMIT: qdq_cpu.service launch @contraction_0
// EMIT-LABEL: func @qdq_initialize() {
// EMIT: qdq_cpu.service device_buffer
// EMIT: qdq_cpu.service copy
// EMIT-LABEL: func private @contraction_0(
// EMIT: qdq_cpu.service launch_grid @contraction_0_thin
// EMIT: qdq_cpu.service has_hopper_kernels
// EMIT: qdq_cpu.service launch_grid @contraction_0_wide
// EMIT: qdq_cpu.service launch_grid @contraction_0_large
// EMIT: qdq_cpu.service launch_grid @contraction_0_small
// EMIT-LABEL: gpu.module @sm_80
// EMIT: gpu.func @contraction_0_large
// EMIT: nvgpu.device_async_copy
// EMIT: nvgpu.ldmatrix
// EMIT: nvvm.mma.sync
// EMIT-LABEL: gpu.module @sm_90a
// EMIT: nvvm.wgmma.mma_async

// LATER: gpu.module @sm_100

// PTX: llvm.func @forward(%{{.*}}: !llvm.ptr)
// PTX: gpu.binary @sm_89 {{.*}}.target sm_89{{.*}}mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32
// PTX: gpu.binary @sm_90a {{.*}}.target sm_90a{{.*}}wgmma.mma_async.sync.aligned.m64n256k32.s32.s8.s8

// OLD: there is no CUDA architecture 'sm_75'; the choices are sm_80,

ml_program.global private @w(#ml_program.extern<tensor<256x256xi8>>) : tensor<256x256xi8>

func.func @forward(%x: tensor<?x256xi8>, %init: tensor<?x256xi32>) -> tensor<?x256xi32> {
  %w = ml_program.global_load @w : tensor<256x256xi8>
  %y = linalg.matmul ins(%x, %w : tensor<?x256xi8>, tensor<256x256xi8>) outs(%init : tensor<?x256xi32>) -> tensor<?x256xi32>
  return %y : tensor<?x256xi32>
}
