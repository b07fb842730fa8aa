//===- Grouping.h - Which ops run together ----------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_GROUPING_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_GROUPING_H

#include "qdq/Codegen/Transforms/MatchMatmul.h"

namespace mlir::qdq {

/// Ops that share their loops. The first defines them.
struct Stage {
  enum class Kind : uint8_t { Matmul, Rows, Pack, Scatter };

  Kind kind = Kind::Rows;
  /// In order.
  SmallVector<Operation *> ops;
  /// Of the first op, for `Kind::Matmul`.
  std::optional<MatchedMatmul> matmul = std::nullopt;
};

/// One kernel, or one other op that has to keep its place among the kernels.
struct Step {
  /// Those of all stages, or the other op.
  SmallVector<Operation *> getOps() const;

  SmallVector<Stage, 1> stages;
  /// Whether the stages are the three of attention.
  bool isAttention = false;
  Operation *other = nullptr;
  /// Rows that come before the stages, on a GPU.
  SmallVector<Stage, 0> prologue = {};
};

struct Grouping {
  /// In an order in which they can run.
  std::vector<Step> steps;
  /// Generic ops that have no buffer: each reader computes what it reads.
  llvm::SetVector<Operation *> inlined;
};

/// The generic op that has `use` as an operand or in its body, or null.
linalg::GenericOp getReader(OpOperand &use);

/// Groups the generic ops of a normalized block, and gives each member its
/// `qdq_kernel.loops`. Ops that need no tensor's contents are in no step.
Grouping groupOps(Block &block);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_GROUPING_H
