//===- Roles.h - What quantization asks of an op ----------------*- C++ -*-===//

#ifndef QDQ_INTERFACES_ROLES_H
#define QDQ_INTERFACES_ROLES_H

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

namespace mlir::qdq {

/// One side of a contraction. `map` takes the loops to the operand's axes, each
/// a loop, or 0 where the operand broadcasts.
struct Factor {
  OpOperand *operand;
  AffineMap map;
};

/// A sum of products over the loops that `resultMap` leaves out.
struct Contraction {
  Factor lhs;
  Factor rhs;
  AffineMap resultMap;

  bool isSummed(AffineExpr axis) const {
    return isa<AffineDimExpr>(axis) && !resultMap.getResultPosition(axis);
  }
};

} // namespace mlir::qdq

#include "qdq/Interfaces/Roles.h.inc"

namespace mlir::qdq {

/// Attach the roles to the ops of one dialect.
void registerAtenRoles(DialectRegistry &registry);
void registerLinalgRoles(DialectRegistry &registry);

/// Attaches the roles for every dialect that QDQ serves.
void registerRoles(DialectRegistry &registry);

/// Replaces `op`, which hides contractions, by its parts. They keep its `qdq`
/// attributes.
void decomposeComposite(CompositeRole op);

} // namespace mlir::qdq

#endif // QDQ_INTERFACES_ROLES_H
