// A row's last code is alone in its vector. A wider store would reach the next row, which another thread may own.

// RUN: quant-compile %s -o %t.qdq
// RUN: llvm-objdump -d --no-show-raw-insn %t.qdq/cpu-avx512vnni.so \
// RUN:   | FileCheck %s --implicit-check-not='vmov{{ss|d}} %xmm{{.*}}(%r{{[^s]}}'

// CHECK: vpmovdb
// CHECK: {{movb|vpextrb}} {{.*}}, 0x100(
func.func @main(%x: tensor<64x257xf32>, %s: tensor<64x1xf32>) -> tensor<64x257xi8> {
  %q = qdq.quantize %x, %s format(#qdq.int<8>) block [1, -1] : tensor<64x257xf32>, tensor<64x1xf32> -> tensor<64x257xi8>
  return %q : tensor<64x257xi8>
}
