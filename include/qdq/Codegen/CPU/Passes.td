//===- Passes.td - Passes of the CPU back end --------------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_CPU_PASSES_TD
#define QDQ_CODEGEN_CPU_PASSES_TD

include "mlir/Pass/PassBase.td"

class CPU_IsaOption<string description>
    : Option<"isa", "isa", "::qdqrt::InstructionSet",
             "::qdqrt::InstructionSet::Generic", description,
             "::mlir::qdq::cpu::getInstructionSetValues()">;

def CheckDevicesPass : Pass<"qdq-cpu-check-devices", "::mlir::ModuleOp"> {
  let summary = "Fails if anything is placed on another device than the CPU";
  let options = [
    Option<"allowCUDA", "allow-cuda", "bool", "false", "Accept CUDA devices too">
  ];
}

def SumGroupsPass : Pass<"qdq-cpu-sum-groups", "::mlir::ModuleOp"> {
  let summary = "Multiplies 8-bit activations by 4-bit weights as integers";
  let description = [{
    `qdq-convert` leaves a product in float if a scale changes along its sum. Where
    the weight has symmetric 4-bit codes in groups, this pass sums each group in
    i32, and adds the groups' scaled sums in f32. The activation's zero point and
    scale are applied to the result. It takes the output of `qdq-normalize-linalg`.
  }];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::tensor::TensorDialect"
  ];
}

def PackWeightsPass : Pass<"qdq-cpu-pack-weights", "::mlir::ModuleOp"> {
  let summary = "Copies the constant side of each contraction to a packed tensor";
  let description = [{
    The copy depends only on weights, so `qdq-hoist-constants` moves it to load
    time. Any other right side is packed by the kernel, a strip at a time.

    A float weight that is decoded from smaller tensors is not copied. Those are
    rearranged into strips of columns instead, and the kernel decodes them.

    With a packed weight, a product may sum over several loops. A convolution's
    windows are then never stored: the kernel copies them a block at a time.
  }];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::tensor::TensorDialect"
  ];
}

def PlanMemoryPass : Pass<"qdq-cpu-plan-memory", "::mlir::ModuleOp"> {
  let summary = "Gives each tensor a buffer, and turns calls into launches";
  let description = [{
    Each public function loses its arguments and results, and gets them from the
    runtime instead. Intermediates share one arena, in which a slot is reused once
    its tensor is dead; the slots' sizes are computed from the inputs' in each
    call. A kernel is launched with a buffer and the dynamic sizes for each tensor.

    Each GPU has an arena of its own, and a `qdq.transfer` becomes a copy.
  }];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::arith::ArithDialect",
    "::mlir::memref::MemRefDialect"
  ];
}

def EmitKernelsPass : Pass<"qdq-cpu-emit-kernels", "::mlir::ModuleOp"> {
  let summary = "Turns each kernel into loops over vectors";
  let description = [{
    Every thread runs a kernel, and takes tasks from the runtime until none is
    left. Only the register tile depends on `isa`: a float sum runs in the same
    order on every instruction set and thread count.
  }];
  let options = [CPU_IsaOption<"The instruction set whose tiles to use">];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::math::MathDialect",
    "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"
  ];
}

def LowerDotPass : Pass<"qdq-cpu-lower-dot", "::mlir::ModuleOp"> {
  let summary = "Lowers the dot products and `qdq_cpu.permute` to instructions";
  let description = [{
    `vpdpbusd` for bytes with AVX-512 VNNI, `vdpbf16ps` for native pairs, and
    `vpmaddwd` for 16-bit integers with AVX2. Anything else is widened and
    multiplied, so each set's tiles run on any CPU. A permutation is `vpermps`, or
    else goes lane by lane. With AVX-512, it also converts signed 4-bit codes.
  }];
  let options = [CPU_IsaOption<"The instructions that may be used">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::vector::VectorDialect"
  ];
}

def ApproximateMathPass : Pass<"qdq-cpu-approximate-math", "::mlir::ModuleOp"> {
  let summary = "Replaces f32 `exp`, `erf`, `log` and `tanh` by polynomials";
  let description = [{
    LLVM would call the C library once per lane. For the same reason, conversions
    of bf16 become integer arithmetic. Limits and rounding to codes take their shortest
    forms, which give the same numbers.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect", "::mlir::vector::VectorDialect"
  ];
}

def LowerServicesPass : Pass<"qdq-cpu-lower-services", "::mlir::ModuleOp"> {
  let summary = "Gives functions the runtime's calling convention";
  let description = [{
    Entry points and kernels take the runtime's worker, through which each
    `qdq_cpu.service` is called. A failed `cf.assert` becomes an error for the
    caller, with the two numbers if it compared any.
  }];
  let dependentDialects = [
    "::mlir::qdq::cpu::CPUDialect", "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

#endif // QDQ_CODEGEN_CPU_PASSES_TD
