//===- Executable.h - A module on its way to native code --------*- C++ -*-===//

#ifndef QDQ_EXECUTION_EXECUTABLE_H
#define QDQ_EXECUTION_EXECUTABLE_H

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
  const qdqrt::CpuTarget *cpu;
  qdqrt::FileMap files;
};

/// The `cudaArch` that runs the module where it is placed, on the most GPUs.
std::optional<int> getDefaultArch(ModuleOp module);

/// The target for this CPU. One that checks itself has passed. Null after an
/// error.
const qdqrt::CpuTarget *findHostTarget(Location loc);

/// Whether the module is past `qdq-form-kernels`.
bool hasKernels(ModuleOp module);

/// A module whose kernels are formed, and so whose signature is fixed.
class Executable {
public:
  /// Forms the kernels, unless the module has them. Without `cudaArch` they run
  /// on the CPU, wherever the tensors are placed. Without `packsWeights`, a CPU
  /// packs a panel when it needs it, which is slower but keeps no copy.
  static FailureOr<Executable>
  create(OwningOpRef<ModuleOp> module,
         std::optional<int> cudaArch = std::nullopt, bool packsWeights = true);

  const qdqrt::Signature &getSignature() const { return signature; }

  /// Those of an architecture for which it has code of their own.
  SmallVector<const qdqrt::CpuTarget *>
  listCpuTargets(qdqrt::Architecture architecture) const;
  /// The libraries for `cpus` and any PTX, named as in an artifact. A library
  /// has its own microkernel, or else that of `tiles`.
  FailureOr<qdqrt::FileMap> emit(ArrayRef<const qdqrt::CpuTarget *> cpus,
                                 const qdqrt::CpuTarget *tiles = nullptr) const;

  /// Compiles it for this CPU alone.
  FailureOr<HostCode> emitForHost() const;
  /// Does that, and loads it. Null after an error.
  std::unique_ptr<qdqrt::Model> load(const qdqrt::TensorMap &weights,
                                     const qdqrt::RunOptions &options) const;

private:
  FailureOr<std::future<std::string>>
  startObject(ModuleOp planned, const qdqrt::CpuTarget &cpu,
              const qdqrt::CpuTarget &tiles) const;

  OwningOpRef<ModuleOp> module;
  qdqrt::Signature signature;
};

} // namespace mlir::qdq

#endif // QDQ_EXECUTION_EXECUTABLE_H
