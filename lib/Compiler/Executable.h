//===- Executable.h - A module on its way to native code --------*- C++ -*-===//

#ifndef QDQ_LIB_COMPILER_EXECUTABLE_H
#define QDQ_LIB_COMPILER_EXECUTABLE_H

#include "qdq/Runtime/Model.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <future>

namespace mlir::qdq {

/// Native code for this CPU, which may be loaded many times.
struct HostCode {
  /// Null after an error.
  std::unique_ptr<qdqrt::Model> load(const qdqrt::TensorMap &weights,
                                     const qdqrt::RunOptions &options) const;

  Location loc;
  qdqrt::Signature signature;
  qdqrt::InstructionSet isa;
  qdqrt::FileMap files;
};

/// A module whose kernels are formed, and so whose signature is fixed.
class Executable {
public:
  /// Without `cudaArch` it runs on the CPU, wherever its tensors are placed.
  static FailureOr<Executable>
  create(OwningOpRef<ModuleOp> module,
         std::optional<int> cudaArch = std::nullopt);

  const qdqrt::Signature &getSignature() const { return signature; }

  /// The libraries for `isas` and any PTX, named as in an artifact. A library
  /// has its own tiles unless `tiles` is set.
  FailureOr<qdqrt::FileMap>
  emit(ArrayRef<qdqrt::InstructionSet> isas,
       std::optional<qdqrt::InstructionSet> tiles = std::nullopt) const;

  /// Compiles it for this CPU alone.
  FailureOr<HostCode> emitForHost() const;
  /// Does that, and loads it. Null after an error.
  std::unique_ptr<qdqrt::Model> load(const qdqrt::TensorMap &weights,
                                     const qdqrt::RunOptions &options) const;

private:
  FailureOr<std::future<std::string>>
  startObject(ModuleOp planned, qdqrt::InstructionSet isa,
              qdqrt::InstructionSet tiles) const;

  OwningOpRef<ModuleOp> module;
  qdqrt::Signature signature;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_COMPILER_EXECUTABLE_H
