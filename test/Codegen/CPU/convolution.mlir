// A convolution reads its windows in place, and its epilogue overlaps the next tile.

// DEFINE: %{kernels} = quant-opt %s --qdq-to-cpu-kernels
// RUN: %{kernels} | FileCheck %s --check-prefix=CONFIG
// RUN: %{kernels} --qdq-host-plan-memory --qdq-cpu-emit-kernels=isa=avx512vnni | FileCheck %s

// CONFIG: cpu_gemm<isa = "avx2", {{[^>]*}}gemv_rows = 3>
// CONFIG-SAME: cpu_gemm<isa = "avx512vnni", {{[^>]*}}overlap_parts = 24>

// CHECK-LABEL: func private @matmul_
// The indirection buffer is all that is written before the first tile.
// CHECK-NOT: vector.store
// CHECK: memref.store {{.*}} : memref<?xi64>
// CHECK-NOT: vector.store
// CHECK: call @microkernel_i8
// Some steps of a tile come before each vector of the epilogue.
// CHECK: scf.execute_region
// CHECK-COUNT-6: memref.load {{.*}} : memref<?xi64>
// CHECK-COUNT-24: qdq_cpu.dot
// CHECK-NOT: call @microkernel_i8
// CHECK: arith.sitofp

!windows = tensor<1x14x14x3x3x64xi8>

ml_program.global private @w(#ml_program.extern<tensor<64x576xi8>>) : tensor<64x576xi8>

func.func @forward(%x: tensor<1x16x16x64xi8>) -> tensor<1x14x14x64xf32> {
  %w = ml_program.global_load @w : tensor<64x576xi8>
  %zeros = arith.constant dense<0> : tensor<1x14x14x64xi32>
  %empty = tensor.empty() : !windows
  %windows = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, i, j, c) -> (n, h, w, i, j, c)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "parallel", "parallel"]}
      outs(%empty : !windows) {
  ^bb0(%old: i8):
    %n = linalg.index 0 : index
    %h = linalg.index 1 : index
    %v = linalg.index 2 : index
    %i = linalg.index 3 : index
    %j = linalg.index 4 : index
    %c = linalg.index 5 : index
    %line = arith.addi %h, %i : index
    %pixel = arith.addi %v, %j : index
    %code = tensor.extract %x[%n, %line, %pixel, %c] : tensor<1x16x16x64xi8>
    linalg.yield %code : i8
  } -> !windows
  %shape = arith.constant dense<[1, 14, 14, 576]> : tensor<4xindex>
  %rows = tensor.reshape %windows(%shape) : (!windows, tensor<4xindex>) -> tensor<1x14x14x576xi8>
  %sums = linalg.generic {
      indexing_maps = [affine_map<(n, h, w, f, k) -> (n, h, w, k)>,
                       affine_map<(n, h, w, f, k) -> (f, k)>,
                       affine_map<(n, h, w, f, k) -> (n, h, w, f)>],
      iterator_types = ["parallel", "parallel", "parallel", "parallel", "reduction"]}
      ins(%rows, %w : tensor<1x14x14x576xi8>, tensor<64x576xi8>) outs(%zeros : tensor<1x14x14x64xi32>) {
  ^bb0(%code: i8, %weight: i8, %sum: i32):
    %left = arith.extui %code : i8 to i32
    %right = arith.extsi %weight : i8 to i32
    %product = arith.muli %left, %right : i32
    %next = arith.addi %sum, %product : i32
    linalg.yield %next : i32
  } -> tensor<1x14x14x64xi32>
  %y = arith.sitofp %sums : tensor<1x14x14x64xi32> to tensor<1x14x14x64xf32>
  return %y : tensor<1x14x14x64xf32>
}
