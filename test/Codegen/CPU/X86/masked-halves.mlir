// The last vector of a row of bf16 is one masked load or store, and not a conversion for each lane.

// RUN: quant-compile %s -o %t.qdq
// RUN: llvm-objdump -d --no-show-raw-insn %t.qdq/cpu-avx512vnni.so \
// RUN:   | FileCheck %s --implicit-check-not='call{{.*}}__truncsfbf2'

// CHECK: vmovdqu16 {{.*}} {%k
func.func @main(%x: tensor<?x?xbf16>) -> tensor<?x?xbf16> {
  %y = arith.mulf %x, %x : tensor<?x?xbf16>
  return %y : tensor<?x?xbf16>
}
