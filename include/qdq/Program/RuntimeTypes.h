//===- RuntimeTypes.h - Between the IR and the runtime ----------*- C++ -*-===//

#ifndef QDQ_PROGRAM_RUNTIMETYPES_H
#define QDQ_PROGRAM_RUNTIMETYPES_H

#include "qdq/Builders/DTypes.h"
#include "qdq/Runtime/Tensor.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Diagnostics.h"

namespace mlir::qdq {

/// Nothing if the runtime cannot hold the type.
std::optional<qdqrt::TensorType> getRuntimeType(Type tensorType);

/// Calls into the runtime, and turns what it throws into an error at `loc`.
/// `context`, if any, leads the message.
template <typename Action>
LogicalResult callRuntime(Location loc, Action action,
                          const Twine &context = "") {
  try {
    action();
    return success();
  } catch (const std::exception &error) {
    return emitError(loc) << context << Twine(error.what());
  }
}

} // namespace mlir::qdq

#endif // QDQ_PROGRAM_RUNTIMETYPES_H
