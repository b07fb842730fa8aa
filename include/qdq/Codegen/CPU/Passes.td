//===- Passes.td - Passes of the CPU back end --------------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_CPU_PASSES_TD
#define QDQ_CODEGEN_CPU_PASSES_TD

include "mlir/Pass/PassBase.td"

class CPU_IsaOption<string description> : Option<"isa", "isa", "std::string", "", description>;

def SumGroupsPass : Pass<"qdq-cpu-sum-groups", "::mlir::ModuleOp"> {
  let summary = "Multiplies 8-bit activations by 4-bit weights as integers";
  let description = [{
    `qdq-convert` leaves a matmul in float if a scale changes along K. Where
    the weight has symmetric 4-bit codes in groups, this pass sums each group in
    i32, and adds the groups' scaled sums in f32. The activation's zero point and
    scale are applied to the result. It takes the output of `qdq-normalize-linalg`.
  }];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::qdq::kernel::KernelDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def PackWeightsPass : Pass<"qdq-cpu-pack-weights", "::mlir::ModuleOp"> {
  let summary = "Copies the constant side of each matmul to a packed tensor";
  let description = [{
    The copy depends only on weights, so `qdq-hoist-constants` moves it to load
    time. Any other right side is packed by the kernel, a panel at a time.

    A float weight that is dequantized from smaller tensors is not copied. Those are
    rearranged into panels instead, and the kernel dequantizes them.

    With a packed weight, a matmul may have several K loops. A convolution is then an
    implicit GEMM: im2col runs a block of rows at a time, and is never stored.
  }];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::qdq::kernel::KernelDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def EmitKernelsPass : Pass<"qdq-cpu-emit-kernels", "::mlir::ModuleOp"> {
  let summary = "Turns each kernel into loops over vectors";
  let description = [{
    Every thread runs a kernel, and takes tasks from the runtime until none is left. The
    schedule is the kernel's configuration for `isa`. A float sum runs in the same order
    on every target and thread count.
  }];
  let options = [CPU_IsaOption<"The target whose configurations and layouts to use">];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::qdq::host::HostDialect",
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::func::FuncDialect", "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def LowerDotsToX86Pass : Pass<"qdq-cpu-lower-dots-to-x86", "::mlir::ModuleOp"> {
  let summary = "Gives the `qdq_cpu` ops the instructions that an x86 target has";
  let description = [{
    As far as the target's features allow, these are `vpdpbusd` or `vpmaddubsw` for bytes,
    `vpmaddwd` for 16-bit integers, `vdpbf16ps` for native pairs, `vpermps` for tables and for
    signed 4-bit codes, and AMX for tiles. The other ops stay.
  }];
  let options = [CPU_IsaOption<"The target whose instructions may be used">];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::memref::MemRefDialect", "::mlir::vector::VectorDialect"
  ];
}

def LowerDotsToArmPass : Pass<"qdq-cpu-lower-dots-to-arm", "::mlir::ModuleOp"> {
  let summary = "Gives the `qdq_cpu` ops the instructions that an Arm target has";
  let description = [{
    As far as the target's features allow, these are `umull` with `uadalp`, `udot` or `usdot`
    for bytes, `usmmla` for blocks, and `tbl` for tables. The other ops stay.
  }];
  let options = [CPU_IsaOption<"The target whose instructions may be used">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect", "::mlir::vector::VectorDialect"
  ];
}

def ExpandDotsPass : Pass<"qdq-cpu-expand-dots", "::mlir::ModuleOp"> {
  let summary = "Replaces the `qdq_cpu` ops by their portable definitions";
  let description = [{
    The factors are widened and multiplied, a table is read lane by lane, and tile registers
    lie on the stack. So the microkernel of any target runs on any CPU.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

#endif // QDQ_CODEGEN_CPU_PASSES_TD
