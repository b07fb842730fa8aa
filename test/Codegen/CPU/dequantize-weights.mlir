// RUN: quant-opt %s --qdq-lower-to-linalg --qdq-normalize-linalg --qdq-cpu-pack-weights --qdq-hoist-constants --qdq-form-kernels -o %t
// RUN: FileCheck %s --check-prefix=LOAD --implicit-check-not=qdq_cpu.packed < %t
// RUN: quant-opt %s --qdq-lower-to-cpu=isa=avx2 | FileCheck %s --check-prefix=AVX2
// RUN: quant-opt %s --qdq-lower-to-cpu=isa=avx512vnni | FileCheck %s --check-prefix=AVX512

// What is kept in memory stays at 4 bits, in panels of 64 columns.
// LOAD-DAG: ml_program.global private mutable @hoisted_{{.}} : tensor<2x64x64xi8>
// LOAD-DAG: ml_program.global private mutable @hoisted_{{.}} : tensor<2x2x64xf32>

// The table is a register.
// AVX2: llvm.x86.avx2.permps
// AVX512: llvm.x86.avx512.permvar.sf.512
qdq.global @bytes : tensor<70x64xi8>
qdq.global @scale : tensor<70x2xf32>

func.func @linear(%x: tensor<2x128xf32>) -> tensor<2x70xf32> {
  %bytes = qdq.load @bytes : tensor<70x64xi8>
  %scale = qdq.load @scale : tensor<70x2xf32>
  %codes = qdq.unpack %bytes format(#qdq.table<nf4>) axis 1 : tensor<70x64xi8> -> tensor<70x128xi8>
  %w = qdq.dequantize %codes, %scale format(#qdq.table<nf4>) block [1, 64]
      : tensor<70x128xi8>, tensor<70x2xf32> -> tensor<70x128xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<2x128xf32>, tensor<70x128xf32>) -> tensor<2x70xf32>
  return %y : tensor<2x70xf32>
}
