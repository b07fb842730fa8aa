// RUN: quant-opt %s --qdq-cpu-lower-dots-to-x86=isa=amx | FileCheck %s
// RUN: quant-opt %s --qdq-cpu-lower-dots-to-x86=isa=avx512vnni --qdq-cpu-expand-dots \
// RUN:   | FileCheck %s --check-prefix=PORTABLE --implicit-check-not=qdq_cpu --implicit-check-not=llvm.x86

// Palette 1; from byte 16, eight widths of 64 bytes; from byte 48, eight heights of 16.
// CHECK: dense<[1, {{(0, ){15}(64, 0, ){8}(0, ){16}(16, ){8}(0, ){7}0}}]> : vector<64xi8>
// CHECK: "llvm.x86.ldtilecfg"
// CHECK: "llvm.x86.tilezero"
// CHECK: "llvm.x86.tileloadd64"
// CHECK: "llvm.x86.tdpbusd"
// CHECK: "llvm.x86.tdpbf16ps"
// The stride of i32 becomes one of bytes.
// CHECK: arith.muli %arg3, %c4
// CHECK: "llvm.x86.tilestored64"
// CHECK: "llvm.x86.tilerelease"

// PORTABLE: memref.alloca() : memref<2048xi32>
func.func @tiles(%bytes: memref<?xi8>, %sums: memref<?xi32>, %first: index, %stride: index) {
  qdq_cpu.tile_configure
  qdq_cpu.tile_zero 0
  qdq_cpu.tile_load 4, %bytes[%first] stride %stride : memref<?xi8>
  qdq_cpu.tile_dot 0, 4, 6
  qdq_cpu.tile_dot bf16 1, 4, 6
  qdq_cpu.tile_store 0, %sums[%first] stride %stride : memref<?xi32>
  qdq_cpu.tile_release
  return
}
