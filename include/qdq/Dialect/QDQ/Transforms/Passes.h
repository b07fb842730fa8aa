//===- Passes.h - Passes that quantize --------------------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H
#define QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"

class DequantizeOp;
class FakeQuantOp;
struct Recipe;

/// The insertion pass for a recipe that has been read, and that outlives it. A
/// plan for training goes to `plan`.
std::unique_ptr<Pass>
createInsertFakeQuantPass(const Recipe &recipe,
                          const InsertFakeQuantPassOptions &options,
                          raw_ostream &plan = llvm::outs());

/// Replaces `op`, whose format has codes, by its two halves.
DequantizeOp splitFakeQuant(FakeQuantOp op);

/// What `qdq-label-layers` does.
void labelLayers(ModuleOp module);

/// What `qdq-absorb-broadcasts` does.
void absorbBroadcasts(ModuleOp module);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H
