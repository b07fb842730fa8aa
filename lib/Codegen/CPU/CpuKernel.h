//===- CpuKernel.h - The tasks and vectors of a CPU kernel ------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_CPUKERNEL_H
#define QDQ_LIB_CODEGEN_CPU_CPUKERNEL_H

#include "Microkernel.h"
#include "qdq/Codegen/Emit/KernelBuilder.h"

namespace mlir::qdq::cpu {

/// One or more consecutive points of some loops of `nest`.
struct Rows {
  LoopNest nest;
  /// Has the positions along the loops around these.
  SmallVector<Value> point;
  SmallVector<unsigned> loops;
  Index first, count;
  /// Where the first lies in the block that scratch holds.
  Index slot;
  /// How many of the last loops a run goes along, as if they were one.
  size_t numJoined = 1;
};

/// Builds a kernel that every thread runs, and whose tasks they share.
class CpuKernel final : public KernelBuilder {
public:
  /// `function` has an empty entry block, to which this adds the arguments.
  CpuKernel(kernel::FuncOp source, func::FuncOp function,
            const qdqrt::CpuTarget &target, Routines &routines);

  Value lookUp(Value table, int64_t size, Value indices,
               OpBuilder::InsertPoint outside) override;

  /// This thread's memory for `count` elements. Only before `forEachTask`.
  Value reserve(Type elementType, Index count);
  /// The same, but untyped, and shared by all threads.
  Value reserveShared(Index numBytes);
  /// Write and read a scalar or a vector there.
  void keep(Value value, Value scratch, Index offset);
  Value recall(Type type, Value scratch, Index offset);

  Index countThreads();
  /// The fewest tasks that keep all threads busy to the end.
  Index countWantedTasks();
  /// Shares `count` tasks among the threads. `body` gets a task and an index
  /// that it returned for this thread's task before, at first `count`.
  void forEachTask(Index count, function_ref<Index(Index, Index)> body);
  /// The same in two phases, if `isSplit` holds: `firstCount` tasks, and, once
  /// all those are done, `count`. `body` also gets whether it is in the first.
  void forEachTask(Value isSplit, Index firstCount, Index count,
                   function_ref<Index(Value, Index, Index)> body);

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

  const qdqrt::CpuTarget &target;
  Routines &routines;
  /// Whether it calls a microkernel that needs tile registers.
  bool usesTiles = false;

private:
  /// Memory from the runtime, whose size is known only after its last piece.
  struct Pool {
    host::Service service;
    Index numBytes;
    Operation *request = nullptr;
  };

  Value take(Pool &pool, Type type, Index count);
  void requestPools();
  void emitTaskLoop(Index count, function_ref<Index(Index, Index)> body);
  void prefetchAhead(Operation *loop, Value lookahead);

  Pool own{host::Service::Scratch, index(0)};
  Pool shared{host::Service::SharedScratch, index(0)};
};

/// Moves loads too out of an `scf.for`. LLVM cannot tell that no store changes
/// what the loop reads, nor that it runs.
void hoistInvariants(Operation *loop);

/// Generates the body of each kind of kernel.
void emitAttentionKernel(CpuKernel &k, kernel::AttentionOp op,
                         kernel::CpuAttentionAttr config);
void emitColumnKernel(CpuKernel &k, kernel::RowsOp op,
                      kernel::CpuColumnsAttr config);
void emitMatmulKernel(CpuKernel &k, ArrayRef<kernel::MatmulOp> ops,
                      kernel::CpuGemmAttr config);
void emitPackKernel(CpuKernel &k, kernel::PackOp pack);
void emitRowKernel(CpuKernel &k, kernel::RowsOp op, kernel::CpuRowsAttr config);
void emitStencilKernel(CpuKernel &k, kernel::RowsOp op);
void emitScatterKernel(CpuKernel &k, kernel::ScatterOp op,
                       kernel::CpuScatterAttr config);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_CPUKERNEL_H
