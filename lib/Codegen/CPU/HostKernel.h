//===- HostKernel.h - The tasks and vectors of a CPU kernel -----*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_HOSTKERNEL_H
#define QDQ_LIB_CODEGEN_CPU_HOSTKERNEL_H

#include "Layout.h"
#include "qdq/Codegen/Common/KernelBuilder.h"

namespace mlir::qdq::cpu {

/// Builds a kernel that every thread runs, and whose tasks they share.
class HostKernel final : public KernelBuilder {
public:
  /// `target` has an empty entry block, to which this adds the arguments.
  HostKernel(func::FuncOp source, func::FuncOp target);

  Value lookUp(Value table, int64_t size, Value indices,
               OpBuilder::InsertPoint outside) override;

  /// This thread's memory, cut into pieces of these sizes in bytes.
  SmallVector<Value> getScratch(ArrayRef<Index> sizes);

  /// Shares `count` tasks among the threads. `body` gets a task and an index
  /// that it returned for this thread's task before, at first `count`.
  void forEachTask(Index count, function_ref<Index(Index, Index)> body);

  /// Steps from `begin`, a multiple of `kLanes`, to `end`, within a loop of the
  /// length `whole`.
  SmallVector<Value> forEachVector(
      Index begin, Index end, Index whole, ValueRange carried,
      function_ref<SmallVector<Value>(const VectorStep &, ValueRange)> body);
};

/// Gives the `buildMultiply` function for a row stride, if that is static.
using MultiplyFn = function_ref<func::FuncOp(std::optional<int64_t>)>;

/// Generates the body of each kind of kernel.
void emitRowKernel(HostKernel &kernel);
void emitPackKernel(HostKernel &kernel, const Tile &tile);
void emitContractionKernel(HostKernel &kernel, const Tile &tile,
                           const TiledContraction &contraction,
                           MultiplyFn getMultiply);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_HOSTKERNEL_H
