//===- Passes.td - Passes on the host's code ---------------*- tablegen -*-===//

#ifndef QDQ_CODEGEN_HOST_PASSES_TD
#define QDQ_CODEGEN_HOST_PASSES_TD

include "mlir/Pass/PassBase.td"

def PlanMemoryPass : Pass<"qdq-host-plan-memory", "::mlir::ModuleOp"> {
  let summary = "Gives each tensor a buffer, and asks the runtime for each launch";
  let description = [{
    Each public function loses its arguments and results, and gets them from the
    runtime instead. Intermediates share one arena, in which a slot is reused once
    its tensor is dead; the slots' sizes are computed from the inputs' in each
    call. A kernel is launched with a buffer and the dynamic sizes for each tensor.

    Each GPU has an arena of its own, and a `qdq.transfer` becomes a copy. The body of a
    loop or a branch takes its arguments as a kernel does, and has an arena too.
  }];
  let dependentDialects = [
    "::mlir::qdq::host::HostDialect", "::mlir::arith::ArithDialect",
    "::mlir::memref::MemRefDialect", "::mlir::scf::SCFDialect"
  ];
}

def ApproximateMathPass : Pass<"qdq-host-approximate-math", "::mlir::ModuleOp"> {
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

def LowerServicesPass : Pass<"qdq-host-lower-services", "::mlir::ModuleOp"> {
  let summary = "Gives functions the runtime's calling convention";
  let description = [{
    Entry points and kernels take the runtime's worker, through which each
    `qdq_host.service` is called. A failed `cf.assert` becomes an error for the
    caller, with the two numbers if it compared any.
  }];
  let dependentDialects = [
    "::mlir::qdq::host::HostDialect", "::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect"
  ];
}

#endif // QDQ_CODEGEN_HOST_PASSES_TD
