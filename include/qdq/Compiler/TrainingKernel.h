//===- TrainingKernel.h - Quantizer code for single tensors -----*- C++ -*-===//

#ifndef QDQ_COMPILER_TRAININGKERNEL_H
#define QDQ_COMPILER_TRAININGKERNEL_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Runtime/Model.h"

namespace mlir::qdq {

/// What a kernel takes, and then what it gives. `scale`, `zero` (i32), `min`
/// and `max` have one element per block; the others have the tensor's shape.
enum class TrainingKernelKind : uint8_t {
  /// x, scale, zero -> y
  FakeQuant,
  /// x, scale, zero -> y, and where the gradient passes
  FakeQuantWithMask,
  /// dy, mask -> dx
  MaskGradient,
  /// dy, x, scale, zero -> dx
  Gradient,
  /// dy, x, scale, zero -> dx, dscale
  GradientWithScale,
  /// x -> min, max
  FindRange,
  /// A batch's min and max, the recorded ones, and a momentum, which is
  /// negative to widen the range instead -> min, max, scale, zero
  Observe,
};

struct TrainingKernelSpec {
  TrainingKernelKind kind;
  /// May be null for `MaskGradient` and `FindRange`.
  FormatAttr format;
  /// Of `x` and its gradients.
  FloatType type;
  /// For each axis, 1 or `kWholeAxis`.
  SmallVector<int64_t> block;
  bool symmetric = false;
};

/// Builds the kernel as a module with one function, for any sizes.
OwningOpRef<ModuleOp> buildTrainingKernel(const TrainingKernelSpec &spec,
                                          Location loc);

/// Compiles a module without weights for this CPU, or takes its code from the
/// cache on disk. Null after an error.
std::unique_ptr<qdqrt::Model> loadKernel(OwningOpRef<ModuleOp> module);

} // namespace mlir::qdq

#endif // QDQ_COMPILER_TRAININGKERNEL_H
