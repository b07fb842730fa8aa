// A stencil that is set by hand may have a single loop of rows.

// RUN: %tensors write %t.in 'input0=F32:[[1,2,3],[4,5,6]]'
// RUN: quant-opt %s --qdq-to-cpu-kernels \
// RUN:   | sed 's/cpu_rows<[^>]*>/cpu_stencil<isa = "avx2">, #qdq_kernel.&/' > %t.mlir
// RUN: FileCheck %s --check-prefix=CONFIG < %t.mlir
// RUN: quant-compile %t.mlir --cpu-tiles=avx2 -o %t.qdq
// RUN: quant-run %t.qdq --input %t.in --output %t.out && %tensors print %t.out | FileCheck %s
// CONFIG: cpu_stencil
// CHECK: output0 F32[2, 3]: 1 4 9 16 25 36

func.func @main(%x: tensor<?x3xf32>) -> tensor<?x3xf32> {
  %y = arith.mulf %x, %x : tensor<?x3xf32>
  return %y : tensor<?x3xf32>
}
