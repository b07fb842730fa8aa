// DEFINE: %{lower} = quant-opt %s --qdq-cpu-lower-dots-to-arm=isa
// RUN: %{lower}=neon | FileCheck %s --check-prefixes=CHECK,NO-DOT,NO-MM
// RUN: %{lower}=dotprod | FileCheck %s --check-prefixes=CHECK,DOT,NO-MM
// RUN: %{lower}=i8mm | FileCheck %s --check-prefixes=CHECK,DOT,MM
// RUN: %{lower}=avx2 --qdq-cpu-expand-dots | not grep -E 'llvm\.|qdq_cpu'

// CHECK-LABEL: func @pairs
// CHECK: "llvm.aarch64.neon.umull"(%arg1, %arg2)
// CHECK: "llvm.aarch64.neon.uaddlp"
func.func @pairs(%sums: vector<4xi32>, %a: vector<8xi8>, %b: vector<8xi8>) -> vector<4xi32> {
  %0 = qdq_cpu.dot unsigned %sums, %a, %b : vector<4xi32>, vector<8xi8>
  return %0 : vector<4xi32>
}

// CHECK-LABEL: func @quads
// DOT: "llvm.aarch64.neon.udot"(%arg0, %arg2, %arg1)
// NO-DOT: qdq_cpu.dot unsigned
// MM: "llvm.aarch64.neon.usdot"(%{{.*}}, %arg1, %arg2)
// MM: "llvm.aarch64.neon.usmmla"(%{{.*}}, %arg1, %arg2)
// NO-MM: qdq_cpu.block_dot
func.func @quads(%sums: vector<4xi32>, %a: vector<16xi8>, %b: vector<16xi8>) -> vector<4xi32> {
  %0 = qdq_cpu.dot unsigned %sums, %a, %b : vector<4xi32>, vector<16xi8>
  %1 = qdq_cpu.dot %0, %a, %b : vector<4xi32>, vector<16xi8>
  %2 = qdq_cpu.block_dot %1, %a, %b
  return %2 : vector<4xi32>
}

// CHECK-LABEL: func @table
// CHECK-COUNT-4: "llvm.aarch64.neon.tbl4"
func.func @table(%table: vector<16xf32>, %indices: vector<16xi32>) -> vector<16xf32> {
  %0 = qdq_cpu.permute %table[%indices]
  return %0 : vector<16xf32>
}
