//===- Grouping.h - Which ops run together ----------------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_COMMON_GROUPING_H
#define QDQ_LIB_CODEGEN_COMMON_GROUPING_H

#include "qdq/Codegen/Common/Kernels.h"

namespace mlir::qdq {

/// One kernel, or one other op that has to keep its place among the kernels.
struct Step {
  enum class Kind : uint8_t {
    Other,
    Elementwise,
    Rows,
    Contraction,
    /// A kernel that nothing can join.
    Single,
    /// Three stages: a contraction, its rows, and their contraction.
    Attention,
    /// One nest of loops, which updates its operand in place.
    Scatter,
  };

  Kind kind = Kind::Other;
  /// In order. For a kernel these are its members.
  SmallVector<Operation *> ops;
};

struct Grouping {
  /// In an order in which they can run.
  std::vector<Step> steps;
  /// Generic ops that have no buffer: each reader computes what it reads.
  llvm::SetVector<Operation *> inlined;
};

/// Groups the generic ops of a normalized block, and gives each member its
/// `kernel.loops`. Ops that need no tensor's contents are in no step.
Grouping groupOps(Block &block);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_COMMON_GROUPING_H
