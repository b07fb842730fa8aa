//===- KernelBuilder.h - The buffers and loops of one kernel ----*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_KERNELBUILDER_H
#define QDQ_LIB_CODEGEN_CPU_KERNELBUILDER_H

#include "Layout.h"
#include "qdq/Codegen/Common/Kernels.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq::cpu {

/// Structured loops over indices.
class LoopBuilder {
public:
  LoopBuilder(Location loc, Block *block)
      : b(ImplicitLocOpBuilder::atBlockEnd(loc, block)) {}

  Index index(Value value) { return {b, value}; }
  Index index(int64_t number) { return {b, number}; }
  Value zero(Type type);
  /// `count` elements of `type` in `bytes`, from the byte `offset`.
  Value view(Value bytes, Index offset, Type type, Index count);
  Value loadVector(Type elementType, int64_t length, Value memory,
                   Value offset);

  void when(Value condition, function_ref<void()> body);
  void forRange(Index end, int64_t step, function_ref<void(Index)> body);
  SmallVector<Value>
  forRange(Index begin, Index end, int64_t step, ValueRange carried,
           function_ref<SmallVector<Value>(Index, ValueRange)> body);

  ImplicitLocOpBuilder b;
};

/// One vector's worth of a loop.
struct VectorStep {
  Index start;
  /// Null if all lanes are inside the loop.
  Value mask;
  /// Where to build what is the same for all steps.
  OpBuilder::InsertPoint outside;
};

/// Builds the buffer form of a kernel, beside its tensor form.
class KernelBuilder : public LoopBuilder {
public:
  /// `target` has an empty entry block, to which this adds the arguments.
  KernelBuilder(func::FuncOp source, func::FuncOp target);

  /// The memory of an argument or a result of the tensor form, or null. It is
  /// typed, except for a packed tensor.
  Value getBuffer(Value tensor) const { return buffers.lookup(tensor); }
  /// The counterpart of a scalar that is defined outside the generic ops.
  Value getScalar(Value scalar) const { return scalars.lookup(scalar); }
  Index getSize(Value tensor, int64_t axis);
  Index getLoopSize(linalg::GenericOp op, unsigned loop);
  Index countPoints(linalg::GenericOp op, ArrayRef<unsigned> loops);
  /// Sets `point[loops]` to the `flat`-th point of those loops.
  void locate(linalg::GenericOp op, ArrayRef<unsigned> loops, Index flat,
              MutableArrayRef<Value> point);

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

  /// The ops that share the kernel's loops, in order.
  SmallVector<linalg::GenericOp> members;

private:
  DenseMap<Value, Value> buffers;
  DenseMap<Value, Value> scalars;
  DenseMap<Value, SmallVector<Value>> argumentSizes;
};

/// Gives the `buildMultiply` function for a row stride, if that is static.
using MultiplyFn = function_ref<func::FuncOp(std::optional<int64_t>)>;

/// Generates the body of each kind of kernel.
void emitRowKernel(KernelBuilder &kernel);
void emitPackKernel(KernelBuilder &kernel, const Tile &tile);
void emitContractionKernel(KernelBuilder &kernel, const Tile &tile,
                           const TiledContraction &contraction,
                           MultiplyFn getMultiply);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_KERNELBUILDER_H
