//===- Faults.h - Checks that fail on a GPU ---------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_FAULTS_H
#define QDQ_LIB_CODEGEN_CUDA_FAULTS_H

#include "qdq/Codegen/Emit/KernelBuilder.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::qdq::cuda {

/// Makes each `cf.assert` of a kernel report to the host, through two further
/// arguments. Appends the messages to `text`. Returns whether there are any.
bool lowerChecks(LoopBuilder &k, Block &entry, std::string &text);

/// `qdqrt::kPoisonKernel`.
gpu::GPUFuncOp buildPoisonKernel(Location loc);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_FAULTS_H
