// RUN: quant-opt %s --split-input-file --qdq-cuda-lower-to-nvvm | FileCheck %s --check-prefix=NVVM --implicit-check-not=__nv_
// RUN: quant-opt %s --split-input-file --qdq-cuda-lower-to-nvvm --reconcile-unrealized-casts \
// RUN:   --qdq-cuda-emit-ptx --verify-diagnostics | FileCheck %s --implicit-check-not=fma.rn --implicit-check-not=cvt.rn.f32

// NVVM: llvm.func @decode(%{{.*}}: !llvm.ptr<1>, %{{.*}}: !llvm.ptr<1>)
// NVVM: nvvm.read.ptx.sreg.tid.x
// NVVM: llvm.intr.roundeven

// CHECK: gpu.binary @kernels {{.*}}.target sm_86{{.*}}lop3.b32{{.*}}mul.rn.f32{{.*}}add.rn.f32{{.*}}cvt.rni.f32.f32
gpu.module @kernels [#nvvm.target<chip = "sm_86", features = "+ptx80">] {
  gpu.func @decode(%codes: memref<8xvector<4xi8>, 1>, %out: memref<8xf32, 1>) kernel {
    %i = gpu.thread_id x
    %bytes = memref.load %codes[%i] : memref<8xvector<4xi8>, 1>
    %one = llvm.mlir.constant(1 : i32) : i32
    %two = llvm.mlir.constant(2 : i32) : i32
    %first = llvm.extractelement %bytes[%one : i32] : vector<4xi8>
    %second = llvm.extractelement %bytes[%two : i32] : vector<4xi8>
    %x = arith.sitofp %first : i8 to f32
    %y = arith.uitofp %second : i8 to f32
    %scale = memref.load %out[%i] : memref<8xf32, 1>
    %product = arith.mulf %x, %scale : f32
    %sum = arith.addf %product, %y : f32
    %rounded = math.roundeven %sum : f32
    memref.store %rounded, %out[%i] : memref<8xf32, 1>
    gpu.return
  }
}

// -----

// expected-error @+1 {{'gpu.module' op needs one '#nvvm.target' with a known triple}}
gpu.module @without_target {}
