// RUN: quant-opt %s --qdq-host-approximate-math | FileCheck %s --implicit-check-not=math.erf --implicit-check-not=math.exp --implicit-check-not=arith.truncf

// CHECK-LABEL: func @functions
// CHECK: math.fma
// CHECK: math.sin
func.func @functions(%x: vector<16xf32>) -> vector<16xbf16> {
  %0 = math.erf %x : vector<16xf32>
  %1 = math.exp %0 : vector<16xf32>
  %2 = math.sin %1 : vector<16xf32>
  %3 = arith.truncf %2 : vector<16xf32> to vector<16xbf16>
  return %3 : vector<16xbf16>
}

// CHECK-LABEL: func @codes
// CHECK-NOT: math.roundeven
// CHECK: %[[CODE:.*]] = llvm.call_intrinsic "llvm.lrint"
// CHECK: arith.addi %[[CODE]],
func.func @codes(%x: vector<16xf32>, %zero_point: vector<16xi32>) -> vector<16xi32> {
  %least = arith.constant dense<0.0> : vector<16xf32>
  %most = arith.constant dense<255.0> : vector<16xf32>
  %0 = math.roundeven %x : vector<16xf32>
  %1 = arith.sitofp %zero_point : vector<16xi32> to vector<16xf32>
  %2 = arith.addf %0, %1 : vector<16xf32>
  %3 = arith.maxnumf %2, %least : vector<16xf32>
  %4 = arith.minnumf %3, %most : vector<16xf32>
  %5 = arith.fptosi %4 : vector<16xf32> to vector<16xi32>
  return %5 : vector<16xi32>
}

// CHECK-LABEL: func @gelu_gate
// CHECK-NOT: arith.divf
// CHECK: math.absf
// CHECK-COUNT-8: math.fma
// CHECK-NOT: arith.divf
// CHECK: return
func.func @gelu_gate(%x: vector<16xf32>) -> vector<16xf32> {
  %factor = arith.constant dense<0.707106769> : vector<16xf32>
  %one = arith.constant dense<1.0> : vector<16xf32>
  %0 = arith.mulf %x, %factor : vector<16xf32>
  %1 = math.erf %0 : vector<16xf32>
  %2 = arith.addf %one, %1 : vector<16xf32>
  return %2 : vector<16xf32>
}
