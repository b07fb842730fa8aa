//===- Passes.h - Passes between dialects -----------------------*- C++ -*-===//

#ifndef QDQ_CONVERSION_PASSES_H
#define QDQ_CONVERSION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Conversion/Passes.h.inc"

/// The two halves of `qdq-lower-to-linalg`.
void lowerAtenToLinalg(ModuleOp module);
void populateQDQToLinalgPatterns(RewritePatternSet &patterns,
                                 bool keepsTransfers = false);

} // namespace mlir::qdq

#endif // QDQ_CONVERSION_PASSES_H
