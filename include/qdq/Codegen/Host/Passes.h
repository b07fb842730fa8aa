//===- Passes.h - Passes on the host's code ---------------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_HOST_PASSES_H
#define QDQ_CODEGEN_HOST_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qdq::host {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Codegen/Host/Passes.h.inc"

/// From planned functions and emitted kernels to the LLVM dialect.
void buildLLVMPipeline(OpPassManager &pm);

} // namespace mlir::qdq::host

#endif // QDQ_CODEGEN_HOST_PASSES_H
