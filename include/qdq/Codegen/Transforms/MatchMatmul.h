//===- MatchMatmul.h - Finds the matmul in a generic op ---------*- C++ -*-===//

#ifndef QDQ_CODEGEN_TRANSFORMS_MATCHMATMUL_H
#define QDQ_CODEGEN_TRANSFORMS_MATCHMATMUL_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq {

/// A generic op that `qdq_kernel.matmul` can express.
struct MatchedMatmul : MatmulLoops {
  struct Side {
    OpOperand *values = nullptr;
    /// Null for 0.
    OpOperand *zeroPoint = nullptr;
    bool isUnsigned = false;
  };

  /// Whether the right side was laid out at load time.
  bool hasPreparedWeight() const;
  bool hasBFloats() const {
    return getElementTypeOrSelf(lhs.values->get()).isBF16() &&
           getElementTypeOrSelf(rhs.values->get()).isBF16();
  }

  /// i8 by i8 into i32, or else floats into f32, which bytes are as FP8.
  bool isInteger = false;
  /// The right side is the one that has the result's last axis.
  Side lhs, rhs;
  /// If not null, each integer product is multiplied by this operand, and
  /// accumulated as a float.
  OpOperand *groupScales = nullptr;
};

std::optional<MatchedMatmul> matchMatmul(linalg::GenericOp op);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_TRANSFORMS_MATCHMATMUL_H
