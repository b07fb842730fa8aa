// RUN: quant-opt %s --split-input-file --qdq-cuda-expand-math --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=math.exp --implicit-check-not=math.sin --implicit-check-not=math.atan

// CHECK-LABEL: func @expanded
// CHECK: math.fma {{.*}} : f64
// CHECK: math.sqrt
gpu.module @kernels {
  func.func @expanded(%x: vector<2xf32>) -> vector<2xf32> {
    %0 = math.exp %x : vector<2xf32>
    %1 = math.atan %0 : vector<2xf32>
    %2 = math.sin %1 : vector<2xf32>
    %3 = math.sqrt %2 : vector<2xf32>
    return %3 : vector<2xf32>
  }
}

// -----

gpu.module @kernels {
  func.func @refused(%x: f64) -> f64 {
    // expected-error @+1 {{cannot generate CUDA code for 'math.erf' on 'f64'}}
    %0 = math.erf %x : f64
    return %0 : f64
  }
}
