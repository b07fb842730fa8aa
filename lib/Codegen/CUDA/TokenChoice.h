//===- TokenChoice.h - Greedy search and sampling, as IR --------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_TOKENCHOICE_H
#define QDQ_LIB_CODEGEN_CUDA_TOKENCHOICE_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq::cuda {

/// Adds the functions of `qdqrt::kGenerationSymbols`.
void addTokenChoice(ModuleOp module, DeviceAttr gpu, int64_t vocabularySize);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_TOKENCHOICE_H
