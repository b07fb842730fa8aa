// RUN: quant-opt %s --qdq-cpu-approximate-math | FileCheck %s --implicit-check-not=math.erf --implicit-check-not=math.exp --implicit-check-not=arith.truncf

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
