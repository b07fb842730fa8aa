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

/// The first with `cp.async`, and with bf16 on its tensor cores.
inline constexpr int kOldestArch = 80;

/// Reads `sm_80` as 80. Fails with an error at `loc` that lists the choices.
FailureOr<int> parseArch(StringRef name, Location loc);

/// From `qdq`, `aten` or `linalg` to kernels on tensors, each on its device.
void buildKernelFormationPipeline(OpPassManager &pm);

/// After `qdq-cpu-plan-memory`, compiles the GPUs' kernels to `gpu.binary`s.
/// The rest of the module is then for `cpu::buildEmissionPipeline`.
void buildPTXPipeline(OpPassManager &pm, StringRef arch);

/// Removes those from the module, and returns their text by their architecture.
llvm::StringMap<std::string> takePTX(Operation *module);

/// Registers what the pipelines need of upstream's dialects.
void registerExtensions(DialectRegistry &registry);

/// Registers the passes, and all pipelines as `qdq-lower-to-cuda`.
void registerPassesAndPipelines();

} // namespace mlir::qdq::cuda

#endif // QDQ_CODEGEN_CUDA_PASSES_H
