//===- Passes.h - Passes of the CPU back end --------------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_CPU_PASSES_H
#define QDQ_CODEGEN_CPU_PASSES_H

#include "qdq/Runtime/InstructionSet.h"

#include "mlir/Pass/Pass.h"

namespace mlir::qdq::cpu {

/// The choices of an option that names an instruction set.
llvm::cl::ValuesClass getInstructionSetValues();

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Codegen/CPU/Passes.h.inc"

/// From `qdq`, `aten` or `linalg` to kernels on tensors.
void buildKernelFormationPipeline(OpPassManager &pm);

/// The same wherever the tensors are placed, to compute their values.
void buildEvaluationPipeline(OpPassManager &pm);

/// From there to the LLVM dialect. `tiles` is normally `isa`.
void buildLLVMPipeline(OpPassManager &pm, qdqrt::InstructionSet isa,
                       qdqrt::InstructionSet tiles);

/// The part of that which follows `qdq-cpu-plan-memory`.
void buildEmissionPipeline(OpPassManager &pm, qdqrt::InstructionSet isa,
                           qdqrt::InstructionSet tiles);

/// Registers the passes, and both pipelines as `qdq-lower-to-cpu`.
void registerPassesAndPipelines();

} // namespace mlir::qdq::cpu

#endif // QDQ_CODEGEN_CPU_PASSES_H
