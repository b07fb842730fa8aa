//===- Softmax.h - The generic ops of a softmax -----------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_SOFTMAX_H
#define QDQ_CODEGEN_IR_SOFTMAX_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::qdq {

/// `exp(scores - max) / sum`, which can be computed online, a tile at a time.
struct Softmax {
  /// From its result, from a float cast of that, or from its codes.
  static std::optional<Softmax> match(Value weights);

  /// Whether `members` are its ops, after any elementwise ones for the scores.
  /// A quantizer's ops may follow, if their reductions give the same for a
  /// row's greatest weight as for the whole row.
  bool isAllOf(ArrayRef<linalg::GenericOp> members) const;

  Value scores;
  linalg::GenericOp max, exp, sum;
  /// It multiplies `exp` by a function of `sum`, or divides.
  linalg::GenericOp normalize;
  SmallVector<linalg::GenericOp, 2> casts;
  /// Rounding to codes needs the row's final maximum and sum.
  bool isQuantized = false;
};

/// The op that gives the scores as `select(mask, score, -inf)`.
struct Masking {
  static std::optional<Masking> match(Value scores);

  linalg::GenericOp op;
  OpOperand *mask;
  /// In the op's body.
  Value score;
};

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_SOFTMAX_H
