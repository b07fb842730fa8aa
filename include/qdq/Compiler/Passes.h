//===- Passes.h - Passes that compute the weights ---------------*- C++ -*-===//

#ifndef QDQ_COMPILER_PASSES_H
#define QDQ_COMPILER_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Compiler/Passes.h.inc"

} // namespace mlir::qdq

#endif // QDQ_COMPILER_PASSES_H
