//===- Passes.h - Passes of the CPU back end --------------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_CPU_PASSES_H
#define QDQ_CODEGEN_CPU_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qdq::cpu {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Codegen/CPU/Passes.h.inc"

/// Turns the kernels into loops, with the instructions of `isa`. `tiles` is the
/// target whose microkernel they have, which is normally the same.
void buildEmissionPipeline(OpPassManager &pm, StringRef isa, StringRef tiles);

} // namespace mlir::qdq::cpu

#endif // QDQ_CODEGEN_CPU_PASSES_H
