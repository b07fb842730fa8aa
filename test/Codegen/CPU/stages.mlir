// One quantized matmul, after each pass of the back end.

// DEFINE: %{packed} = quant-opt %s --qdq-normalize-linalg --qdq-cpu-pack-weights
// DEFINE: %{planned} = %{packed} --qdq-hoist-constants --qdq-form-kernels --qdq-configure-kernels --qdq-host-plan-memory
// RUN: %{packed} | FileCheck %s --check-prefix=PACK
// RUN: %{planned} | FileCheck %s --check-prefix=PLAN
// RUN: %{planned} --qdq-cpu-emit-kernels=isa=avx2 | FileCheck %s --check-prefix=AVX2 --implicit-check-not=tensor\<
// RUN: %{planned} --qdq-cpu-emit-kernels=isa=avx512vnni | FileCheck %s --check-prefix=VNNI
// RUN: %{planned} --qdq-cpu-emit-kernels --qdq-host-lower-services | FileCheck %s --check-prefix=ABI --implicit-check-not=qdq_host.service --implicit-check-not=cf.assert
// RUN: quant-opt %s --qdq-lower-to-cpu=isa=avx512vnni | mlir-translate --mlir-to-llvmir | FileCheck %s --check-prefix=LLVM
// RUN: not quant-opt %s --qdq-host-plan-memory 2>&1 | FileCheck %s --check-prefix=EARLY

// PACK: %[[W:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<70x32xi8, #qdq_cpu.packed<unsigned = false>>)
// PACK: linalg.generic {{.*}} ins(%arg0, %[[W]] :

// PLAN-LABEL: func @forward() {
// PLAN: cf.assert
// PLAN: %[[X:.*]] = qdq_host.service input(
// PLAN: %[[PACKED:.*]] = qdq_host.service buffer(
// PLAN: %[[OUT:.*]] = qdq_host.service output(
// PLAN: qdq_host.service launch @matmul_0(%{{[^,]*}}, %[[X]], %{{[^,]*}}, %[[PACKED]], {{.*}}%[[OUT]],
// PLAN-LABEL: func @qdq_initialize() {
// PLAN: qdq_host.service weight(
// PLAN: qdq_host.service launch @pack_1

// AVX2: qdq_host.service next_task
// AVX2-LABEL: func private @microkernel_i8
// AVX2-COUNT-12: qdq_cpu.dot {{.*}} : vector<8xi32>, vector<16xi16>
// AVX2-NEXT: scf.yield

// The last 6 columns have a narrow tile.
// VNNI-LABEL: func private @microkernel_i8(
// VNNI-COUNT-6: qdq_cpu.dot
// VNNI-NEXT: scf.yield
// VNNI-LABEL: func private @microkernel_i8_0
// VNNI-COUNT-24: qdq_cpu.dot {{.*}} : vector<16xi32>, vector<64xi8>
// VNNI-NEXT: scf.yield

// ABI: func @forward(%{{.*}}: !llvm.ptr) {
// ABI: func private @matmul_0(%{{.*}}: !llvm.ptr, %{{.*}}: !llvm.ptr) {
// ABI: llvm.mlir.global private constant @message_0("sizes differ\00")

// LLVM: define void @forward(ptr
// LLVM: call <16 x i32> @llvm.x86.avx512.vpdpbusd.512

// EARLY: 'linalg.matmul' is not in a kernel; run qdq-normalize-linalg and qdq-form-kernels first

ml_program.global private @w(#ml_program.extern<tensor<32x70xi8>>) : tensor<32x70xi8>

func.func @forward(%x: tensor<?x32xi8>, %init: tensor<?x70xi32>) -> tensor<?x70xi32> {
  %w = ml_program.global_load @w : tensor<32x70xi8>
  %y = linalg.matmul ins(%x, %w : tensor<?x32xi8>, tensor<32x70xi8>) outs(%init : tensor<?x70xi32>) -> tensor<?x70xi32>
  return %y : tensor<?x70xi32>
}
