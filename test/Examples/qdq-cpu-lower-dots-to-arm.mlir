// RUN: quant-opt %s --qdq-cpu-lower-dots-to-arm=isa=dotprod | FileCheck %s

// CHECK: llvm.call_intrinsic "llvm.aarch64.neon.udot"
func.func @main(%sums: vector<4xi32>, %a: vector<16xi8>, %b: vector<16xi8>) -> vector<4xi32> {
  %0 = qdq_cpu.dot unsigned %sums, %a, %b : vector<4xi32>, vector<16xi8>
  return %0 : vector<4xi32>
}
