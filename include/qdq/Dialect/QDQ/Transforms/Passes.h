//===- Passes.h - Passes that quantize --------------------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H
#define QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace mlir::qdq {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"

/// The insertion pass, with the plan for training printed to `plan`.
std::unique_ptr<Pass> createInsertFakeQuantPass(StringRef recipe,
                                                raw_ostream &plan);
class DequantizeOp;
class FakeQuantOp;

/// Replaces `op`, whose format has codes, by its two halves.
DequantizeOp splitFakeQuant(FakeQuantOp op);

/// What `qdq-label-layers` does.
void labelLayers(ModuleOp module);

/// What `qdq-absorb-broadcasts` does.
void absorbBroadcasts(ModuleOp module);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_PASSES_H
