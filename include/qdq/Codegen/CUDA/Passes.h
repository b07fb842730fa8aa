//===- Passes.h - Passes of the CUDA back end -------------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_CUDA_PASSES_H
#define QDQ_CODEGEN_CUDA_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::gpu {
class GPUModuleOp;
} // namespace mlir::gpu

namespace mlir::qdq::cuda {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Codegen/CUDA/Passes.h.inc"

/// After `qdq-host-plan-memory`, compiles the GPUs' kernels to `gpu.binary`s.
/// `arch` is the oldest GPU to run on.
void buildPTXPipeline(OpPassManager &pm, StringRef arch);

/// Removes those from the module, and returns their text by their architecture.
llvm::StringMap<std::string> takePTX(Operation *module);

/// Registers what the pipelines need of upstream's dialects.
void registerExtensions(DialectRegistry &registry);

} // namespace mlir::qdq::cuda

#endif // QDQ_CODEGEN_CUDA_PASSES_H
