//===- Pipelines.h - The back ends, from end to end -------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_PIPELINES_H
#define QDQ_CODEGEN_PIPELINES_H

#include "mlir/Pass/PassManager.h"

namespace mlir::qdq {

/// From `qdq`, `aten` or `linalg` to configured kernels on tensors. They are
/// all on the CPU, wherever the tensors are placed.
void buildCpuKernelPipeline(OpPassManager &pm, bool packsWeights = true);

/// The same, with each kernel on its device. `arch` is the oldest GPU.
void buildCudaKernelPipeline(OpPassManager &pm, StringRef arch);

/// From planned memory to the LLVM dialect, once the GPUs' kernels are gone.
/// `tiles` is the target whose microkernel to use, which is normally `isa`.
void buildNativePipeline(OpPassManager &pm, StringRef isa, StringRef tiles);

/// All the way to the LLVM dialect, for a module on the CPU.
void buildCpuPipeline(OpPassManager &pm, StringRef isa);

/// Registers the passes of code generation, and these pipelines.
void registerCodegenPasses();

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_PIPELINES_H
