//===- Executable.h - A module on its way to native code --------*- C++ -*-===//

#ifndef QDQ_LIB_COMPILER_EXECUTABLE_H
#define QDQ_LIB_COMPILER_EXECUTABLE_H

#include "qdq/Runtime/Model.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace mlir::qdq {

/// A module whose kernels are formed, and so whose signature is fixed.
class Executable {
public:
  static FailureOr<Executable> create(OwningOpRef<ModuleOp> module);

  const qdqrt::Signature &getSignature() const { return signature; }

  /// `tiles` is normally `isa`.
  FailureOr<qdqrt::Bytes> emitLibrary(qdqrt::InstructionSet isa,
                                      qdqrt::InstructionSet tiles) const;

  /// Compiles it for this CPU alone, and loads it. Null after an error.
  std::unique_ptr<qdqrt::Model> load(const qdqrt::TensorMap &weights,
                                     const qdqrt::RunOptions &options) const;

private:
  OwningOpRef<ModuleOp> module;
  qdqrt::Signature signature;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_COMPILER_EXECUTABLE_H
