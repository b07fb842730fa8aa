// RUN: quant-opt %s --qdq-cuda-lower-to-nvvm | FileCheck %s

// CHECK: llvm.func @clear
// CHECK: nvvm.read.ptx.sreg.tid.x
gpu.module @kernels [#nvvm.target<chip = "sm_80", features = "+ptx80">] {
  gpu.func @clear(%out: memref<32xf32, 1>) kernel {
    %i = gpu.thread_id x
    %zero = arith.constant 0.0 : f32
    memref.store %zero, %out[%i] : memref<32xf32, 1>
    gpu.return
  }
}
