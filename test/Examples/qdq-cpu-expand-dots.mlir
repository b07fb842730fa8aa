// RUN: quant-opt %s --qdq-cpu-expand-dots | FileCheck %s

// CHECK: arith.extsi
// CHECK: arith.muli
// CHECK: arith.addi
func.func @main(%sums: vector<8xi32>, %a: vector<16xi16>, %b: vector<16xi16>) -> vector<8xi32> {
  %0 = qdq_cpu.dot %sums, %a, %b : vector<8xi32>, vector<16xi16>
  return %0 : vector<8xi32>
}
