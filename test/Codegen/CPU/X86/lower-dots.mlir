// RUN: quant-opt %s --qdq-cpu-lower-dots-to-x86=isa=avx512vnni --qdq-cpu-expand-dots | FileCheck %s --check-prefixes=CHECK,VNNI,MADD
// RUN: quant-opt %s --qdq-cpu-lower-dots-to-x86=isa=avx2 --qdq-cpu-expand-dots | FileCheck %s --check-prefixes=CHECK,WIDEN,MADD
// RUN: quant-opt %s --qdq-cpu-lower-dots-to-x86=isa=generic --qdq-cpu-expand-dots | FileCheck %s --check-prefixes=CHECK,WIDEN --implicit-check-not=llvm.

// CHECK-LABEL: func @bytes
// VNNI: llvm.call_intrinsic "llvm.x86.avx512.vpdpbusd.512"(%arg0, %arg1, %arg2)
// WIDEN: arith.extui %arg1
// WIDEN: arith.extsi %arg2
func.func @bytes(%sums: vector<16xi32>, %unsigned: vector<64xi8>, %signed: vector<64xi8>) -> vector<16xi32> {
  %0 = qdq_cpu.dot %sums, %unsigned, %signed : vector<16xi32>, vector<64xi8>
  return %0 : vector<16xi32>
}

// CHECK-LABEL: func @words
// MADD: llvm.call_intrinsic "llvm.x86.avx2.pmadd.wd"(%arg1, %arg2)
// CHECK: arith.addi %arg0,
func.func @words(%sums: vector<8xi32>, %a: vector<16xi16>, %b: vector<16xi16>) -> vector<8xi32> {
  %0 = qdq_cpu.dot %sums, %a, %b : vector<8xi32>, vector<16xi16>
  return %0 : vector<8xi32>
}

// CHECK-LABEL: func @pairs
// VNNI: llvm.call_intrinsic "llvm.x86.avx512bf16.dpbf16ps.512"(%arg0,
// WIDEN-COUNT-2: math.fma
// CHECK-COUNT-2: math.fma
func.func @pairs(%sums: vector<16xf32>, %a: vector<16xi32>, %b: vector<16xi32>) -> vector<16xf32> {
  %0 = qdq_cpu.pair_dot native %sums, %a, %b
  %1 = qdq_cpu.pair_dot %0, %a, %b
  return %1 : vector<16xf32>
}

// CHECK-LABEL: func @short_sums
// MADD: llvm.call_intrinsic "llvm.x86.avx2.pmadd.ub.sw"(%arg0, %arg1)
func.func @short_sums(%unsigned: vector<32xi8>, %signed: vector<32xi8>) -> vector<16xi16> {
  %0 = qdq_cpu.short_dot %unsigned, %signed
  return %0 : vector<16xi16>
}
