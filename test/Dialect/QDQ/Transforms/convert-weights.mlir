// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/w4a16.toml --qdq-convert | FileCheck %s --check-prefix=INT4
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%stated/mxfp4.toml --qdq-convert | FileCheck %s --check-prefix=MX
// RUN: echo 'weights = "fixed<1, 0, 3>"' > %t.toml && echo 'activations = "fixed<0, 2, 6>"' >> %t.toml
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%t.toml --qdq-convert | FileCheck %s --check-prefix=FIXED
// RUN: echo 'base = "w8a16"' > %t.toml && echo 'weights = "log<4>"' >> %t.toml
// RUN: quant-opt %s --qdq-insert-fake-quant=recipe=%t.toml --qdq-convert | FileCheck %s --check-prefix=LOG

qdq.global @fc.weight : tensor<4x288xf32>

// INT4: %[[SCALE:.*]] = qdq.choose_params {{.*}} block [1, 128] : tensor<4x288xf32> -> tensor<4x3xf32>
// INT4: %[[BYTES:.*]] = qdq.pack {{.*}} axis 1 : tensor<4x288xi8> -> tensor<4x144xi8>
// INT4: %[[CODES:.*]] = qdq.unpack %[[BYTES]]
// INT4: %[[W:.*]] = qdq.dequantize %[[CODES]], %[[SCALE]]
// INT4: aten.call "linear"(input = %arg0, weight = %[[W]])

// A scale takes a byte.
// MX: %[[EXPONENTS:.*]] = qdq.quantize {{.*}} format(#qdq.e8m0) {{.*}} -> tensor<4x9xi8>
// MX: %[[SCALE:.*]] = qdq.dequantize %[[EXPONENTS]]
// MX: qdq.dequantize %{{.*}}, %[[SCALE]] format(#qdq.mx<e2m1>) block [1, 32]

// The sum is an integer one, worth 2^-9 a step.
// FIXED: arith.muli
// FIXED: arith.constant 0.001953125
// FIXED-NOT: "linear"

// A format without codes stays simulated.
// LOG: %[[W:.*]] = qdq.fake_quant {{.*}} format(#qdq.log<4>)
// LOG: weight = %[[W]]
func.func @linear(%x: tensor<2x288xf32>) -> tensor<2x4xf32> {
  %w = qdq.load @fc.weight : tensor<4x288xf32>
  %y = aten.call "linear"(input = %x, weight = %w) : (tensor<2x288xf32>, tensor<4x288xf32>) -> tensor<2x4xf32>
  return %y : tensor<2x4xf32>
}
