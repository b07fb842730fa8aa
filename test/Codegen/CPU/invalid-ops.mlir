// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @dot_c1(%s: vector<8xi32>, %x: vector<8xi8>) {
  // expected-error @+1 {{needs factors of 256 bits, but has 'vector<8xi8>'}}
  %y = qdq_cpu.dot %s, %x, %x : vector<8xi32>, vector<8xi8>
  return
}
