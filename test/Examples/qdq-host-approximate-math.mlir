// RUN: quant-opt %s --qdq-host-approximate-math | FileCheck %s

// CHECK-NOT: math.exp
// CHECK: math.fma
func.func @main(%x: vector<16xf32>) -> vector<16xf32> {
  %y = math.exp %x : vector<16xf32>
  return %y : vector<16xf32>
}
