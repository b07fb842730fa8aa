// RUN: quant-opt %s --qdq-cuda-expand-math | FileCheck %s

// CHECK-NOT: math.exp
// CHECK: math.fma
gpu.module @kernels {
  func.func @main(%x: f32) -> f32 {
    %y = math.exp %x : f32
    return %y : f32
  }
}
