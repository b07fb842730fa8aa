//===- Precision.h - Helpers for the precision role -------------*- C++ -*-===//

#ifndef QDQ_INTERFACES_PRECISION_H
#define QDQ_INTERFACES_PRECISION_H

#include "qdq/Interfaces/Roles.h"

namespace mlir::qdq {

/// The operands among `operands` that are float tensors.
Operands getFloatTensors(MutableArrayRef<OpOperand> operands);

/// The narrowest float type that holds all of `operands`; null for none.
Type getPromotedType(ArrayRef<OpOperand *> operands);

/// Whether casts between floats can give all `operands` one type.
bool areAllFloats(ArrayRef<OpOperand *> operands);

/// Whether autocast touches `op` on any kind of device.
bool hasAutocastPolicy(PrecisionRole op);

/// The inputs of `op` that have to have one type on `device`, if they do not.
/// Without a device, those that no kind of device would take.
Operands findMismatchedInputs(PrecisionRole op,
                              std::optional<DeviceKind> device);

/// A change of all inputs of an op from one float type to another.
struct TypeChange {
  Type from;
  Type to;
};

/// Casts `inputs` to the widest of their types, and returns the change, if any.
/// Inputs that never had one type get their former types back.
std::optional<TypeChange> unifyInputs(ArrayRef<OpOperand *> inputs,
                                      const Retyping &retyping);

/// Applies `change` to the results of `op`.
void retypeResults(Operation *op, TypeChange change);

/// The role of ops whose float operands and results all have one type, and that
/// autocast leaves alone. `Model` hides the methods that it answers otherwise.
template <typename Model>
struct UniformPrecisionModel : PrecisionRole::FallbackModel<Model> {
  AutocastPolicy getAutocastPolicy(Operation *, DeviceKind) const {
    return AutocastPolicy::None;
  }

  Operands getFloatInputs(Operation *op) const {
    return getFloatTensors(op->getOpOperands());
  }

  Operands getMatchedInputs(Operation *op, DeviceKind) const {
    return cast<PrecisionRole>(op).getFloatInputs();
  }

  SmallVector<Value> retype(Operation *op, const Retyping &retyping) const {
    if (std::optional<TypeChange> change =
            unifyInputs(cast<PrecisionRole>(op).getFloatInputs(), retyping))
      retypeResults(op, *change);
    return op->getResults();
  }

  Value buildCast(Operation *, ImplicitLocOpBuilder &b, Value tensor,
                  Type elementType) const {
    return buildFloatCast(b, tensor, elementType);
  }

private:
  UniformPrecisionModel() = default;
  friend Model;
};

/// Attaches `Model` to the ops of `dialect` for which `filter`, if any, holds.
template <typename Model>
void attachToOps(Dialect *dialect,
                 function_ref<bool(OperationName)> filter = nullptr) {
  // MLIR 22's `getRegisteredOperationsByDialect` misses some dialects.
  for (RegisteredOperationName name :
       dialect->getContext()->getRegisteredOperations())
    if (&name.getDialect() == dialect && (!filter || filter(name)))
      name.attachInterface<Model>();
}

} // namespace mlir::qdq

#endif // QDQ_INTERFACES_PRECISION_H
