//===- Passes.h - Passes that quantize --------------------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H
#define QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"

/// The insertion pass, with the plan for training printed to `plan`.
std::unique_ptr<Pass> createInsertFakeQuantPass(StringRef recipe,
                                                raw_ostream &plan);
} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H
