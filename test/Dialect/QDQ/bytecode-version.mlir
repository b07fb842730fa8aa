// Bytecode from a later release is refused. The version is one varint, 0x0B for
// 5, which follows its section's id and length, 0x07 0x03.

// RUN: quant-opt %s --emit-bytecode -o %t
// RUN: %python -c "import sys; d = open(sys.argv[1], 'rb').read(); open(sys.argv[1], 'wb').write(d.replace(bytes([7, 3, 11]), bytes([7, 3, 13]), 1))" %t
// RUN: not quant-opt %t 2>&1 | FileCheck %s

// CHECK: the bytecode has version 6 of the qdq dialect, but this release reads up to 5
qdq.global @w : tensor<2xf32>
