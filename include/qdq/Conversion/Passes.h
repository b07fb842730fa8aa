//===- Passes.h - Passes between dialects -----------------------*- C++ -*-===//

#ifndef QDQ_CONVERSION_PASSES_H
#define QDQ_CONVERSION_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Conversion/Passes.h.inc"

class RotateOp;

/// Whether the `target` of an `aten.call` is lowered, at least in its usual
/// forms. A front end decomposes the other operators where it can.
bool hasLowering(StringRef target);

/// The two halves of `qdq-lower-to-linalg`.
void lowerAtenToLinalg(ModuleOp module);
void populateQDQToLinalgPatterns(RewritePatternSet &patterns,
                                 bool keepsTransfers = false);

/// The pattern among those for `qdq.rotate`.
LogicalResult lowerRotate(RotateOp op, PatternRewriter &rewriter);

/// The steps of `qdq-to-quant` before and after the weights are embedded. The
/// first makes ranges constants, and has the weights stored as codes.
void splitWeightQuantizers(ModuleOp module);
LogicalResult convertToQuant(ModuleOp module);

} // namespace mlir::qdq

#endif // QDQ_CONVERSION_PASSES_H
