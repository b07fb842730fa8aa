//===- FreeReduction.h - Reductions whose order is free ---------*- C++ -*-===//

#ifndef QDQ_CODEGEN_TRANSFORMS_FREEREDUCTION_H
#define QDQ_CODEGEN_TRANSFORMS_FREEREDUCTION_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq {

/// A reduction of one tensor, in any order, with the tensor's axes as loops.
struct FreeReduction {
  static std::optional<FreeReduction> match(linalg::GenericOp op);

  /// What an element adds to the result.
  Value buildTerm(ImplicitLocOpBuilder &b, Value element);
  Value combine(ImplicitLocOpBuilder &b, Value soFar, Value term);

  linalg::GenericOp op;
  Value input, start;
  /// From the input's axes to the result's.
  AffineMap toResult;
  /// Those that are not statically of length 1.
  SmallVector<unsigned> reducedAxes;
};

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_TRANSFORMS_FREEREDUCTION_H
