// RUN: quant-opt %s --qdq-cuda-lower-to-nvvm --reconcile-unrealized-casts \
// RUN:   --qdq-cuda-emit-ptx | FileCheck %s

// CHECK: gpu.binary @kernels {{.*}}.target sm_80{{.*}}st.global
gpu.module @kernels [#nvvm.target<chip = "sm_80", features = "+ptx80">] {
  gpu.func @clear(%out: memref<32xf32, 1>) kernel {
    %i = gpu.thread_id x
    %zero = arith.constant 0.0 : f32
    memref.store %zero, %out[%i] : memref<32xf32, 1>
    gpu.return
  }
}
