// RUN: quant-opt %s --qdq-cpu-lower-dots-to-x86=isa=avx2 | FileCheck %s

// CHECK: llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"
func.func @main(%sums: vector<8xi32>, %a: vector<16xi16>, %b: vector<16xi16>) -> vector<8xi32> {
  %0 = qdq_cpu.dot %sums, %a, %b : vector<8xi32>, vector<16xi16>
  return %0 : vector<8xi32>
}
