//===- HostKernel.h - The tasks and vectors of a CPU kernel -----*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_HOSTKERNEL_H
#define QDQ_LIB_CODEGEN_CPU_HOSTKERNEL_H

#include "Multiply.h"
#include "qdq/Codegen/Common/KernelBuilder.h"

namespace mlir::qdq::cpu {

/// One or more consecutive points of some loops of `op`.
struct Rows {
  linalg::GenericOp op;
  /// Has the positions along the loops around these.
  SmallVector<Value> point;
  SmallVector<unsigned> loops;
  Index first, count;
  /// Where the first lies in the block that scratch holds.
  Index slot;
};

/// Builds a kernel that every thread runs, and whose tasks they share.
class HostKernel final : public KernelBuilder {
public:
  /// `target` has an empty entry block, to which this adds the arguments.
  HostKernel(func::FuncOp source, func::FuncOp target, TileLibrary &tiles);

  Value lookUp(Value table, int64_t size, Value indices,
               OpBuilder::InsertPoint outside) override;

  /// This thread's memory for `count` elements. Only before `forEachTask`.
  Value reserve(Type elementType, Index count);
  /// Write and read a scalar or a vector there.
  void keep(Value value, Value scratch, Index offset);
  Value recall(Type type, Value scratch, Index offset);

  /// Shares `count` tasks among the threads. `body` gets a task and an index
  /// that it returned for this thread's task before, at first `count`.
  void forEachTask(Index count, function_ref<Index(Index, Index)> body);

  /// Steps from `begin`, a multiple of `numLanes`, to `end`, within a loop of
  /// the length `whole`.
  SmallVector<Value> forEachVector(
      Index begin, Index end, Index whole, ValueRange carried,
      function_ref<SmallVector<Value>(const VectorStep &, ValueRange)> body);
  void forEachVector(Index begin, Index end, Index whole,
                     function_ref<void(const VectorStep &)> body);

  /// Cuts `rows` into runs along their last loop, which need no division.
  void forEachRun(const Rows &rows, function_ref<void(const Rows &)> body);
  /// `body` gets a row's point and slot. What is the same for a run moves
  /// before it. With a `lookahead`, each vector of a tensor prefetches
  /// that many elements further on.
  void forEachRow(const Rows &rows,
                  function_ref<void(SmallVector<Value>, Index)> body,
                  Value lookahead = nullptr);

  TileLibrary &tiles;

private:
  void prefetchAhead(Operation *loop, Value lookahead);

  /// The call that gets the scratch, whose size is known only later.
  Operation *scratchRequest = nullptr;
  Index scratchBytes = index(0);
};

/// Generates the body of each kind of kernel.
void emitAttentionKernel(HostKernel &kernel);
void emitContractionKernel(HostKernel &kernel);
void emitPackKernel(HostKernel &kernel);
void emitRowKernel(HostKernel &kernel);
void emitScatterKernel(HostKernel &kernel, const ScatterNest &nest);
/// For reductions across the rows of their input. Fails on any other kernel.
LogicalResult emitColumnKernel(HostKernel &kernel);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_HOSTKERNEL_H
