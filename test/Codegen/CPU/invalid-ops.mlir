// RUN: quant-opt %s --split-input-file --verify-diagnostics

func.func @dot_c1(%s: vector<8xi32>, %x: vector<8xi8>) {
  // expected-error @+1 {{needs 2, 4 or 8 factors for each sum, but has 'vector<8xi8>'}}
  %y = qdq_cpu.dot %s, %x, %x : vector<8xi32>, vector<8xi8>
  return
}

// -----

func.func @dot_c2(%s: vector<8xi32>, %x: vector<16xi16>) {
  // expected-error @+1 {{takes only bytes as unsigned}}
  %y = qdq_cpu.dot unsigned %s, %x, %x : vector<8xi32>, vector<16xi16>
  return
}

// -----

func.func @tile_dot_c1() {
  // expected-error @+1 {{needs three different tiles}}
  qdq_cpu.tile_dot 0, 4, 4
  return
}

// -----

func.func @ninth_tile() {
  // expected-error @+1 {{maximum value is 7}}
  qdq_cpu.tile_zero 8
  return
}
