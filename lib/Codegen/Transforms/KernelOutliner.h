//===- KernelOutliner.h - From a group of ops to a kernel -------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_TRANSFORMS_KERNELOUTLINER_H
#define QDQ_LIB_CODEGEN_TRANSFORMS_KERNELOUTLINER_H

#include "Grouping.h"

namespace mlir::qdq {

struct OutlinedKernel {
  /// It is in no module yet.
  kernel::FuncOp function;
  /// For its arguments, but for the destinations.
  SmallVector<Value> inputs;
};

/// Copies the ops of `step`, and the producers that they read, into a kernel
/// that gives `results`. A scatter's destination is the tensor that it updates.
OutlinedKernel outlineKernel(const Step &step, const Grouping &grouping,
                             ValueRange results, ValueRange destinations);

} // namespace mlir::qdq

#endif // QDQ_LIB_CODEGEN_TRANSFORMS_KERNELOUTLINER_H
