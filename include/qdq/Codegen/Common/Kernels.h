//===- Kernels.h - The shapes of ops that kernels hold ----------*- C++ -*-===//

#ifndef QDQ_CODEGEN_COMMON_KERNELS_H
#define QDQ_CODEGEN_COMMON_KERNELS_H

#include "qdq/Utils/Sizes.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qdq {

/// On a member of a kernel: for each of its loops, the first member's loop.
inline constexpr StringLiteral kLoopsAttrName = "kernel.loops";
/// On a copy of a weight in another layout, which is always made at load time.
inline constexpr StringLiteral kRearrangesAttrName = "kernel.rearranges";
/// On the ops that decode a contraction's right side from such copies. They are
/// computed where they are read, also past the last column of a strip.
inline constexpr StringLiteral kDecodesAttrName = "kernel.decodes";
/// The entry for a loop of length 1.
inline constexpr int64_t kUnitLoop = -1;

/// A sum of products that a back end can tile: `rows x depth` by
/// `depth x columns`, for each point of the batch loops.
struct TiledContraction {
  struct Side {
    OpOperand *values = nullptr;
    /// Null for 0.
    OpOperand *zeroPoint = nullptr;
    bool isUnsigned = false;
  };

  /// i8 by i8 into i32, or else floats into f32.
  bool isInteger = false;
  /// The right side is the one that has the result's last axis.
  Side lhs, rhs;
  SmallVector<unsigned> batchLoops, rowLoops;
  unsigned columnLoop = 0, depthLoop = 0;
};

std::optional<TiledContraction> matchContraction(linalg::GenericOp op);

/// The op that folds each term into a reduction's result; null unless that is
/// the result's only use, and the order of the terms may change.
Operation *matchCombiner(linalg::GenericOp op);

/// Whether `op` only copies, permutes, broadcasts or fills.
bool isView(linalg::GenericOp op);

/// Whether the result has a layout that a back end defines.
bool hasEncodedResult(linalg::GenericOp op);

/// The result's last loop that is longer than 1, along which its elements are
/// adjacent.
std::optional<unsigned> getInnermostLoop(linalg::GenericOp op);

/// An axis that has the length of `loop`: a static one if there is any.
std::pair<Value, int64_t> findLoopAxis(linalg::GenericOp op, unsigned loop);
Sizes getLoopSizes(ImplicitLocOpBuilder &b, linalg::GenericOp op);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_COMMON_KERNELS_H
