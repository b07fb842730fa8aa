//===- KernelBuilder.h - The buffers and loops of one kernel ----*- C++ -*-===//

#ifndef QDQ_CODEGEN_EMIT_KERNELBUILDER_H
#define QDQ_CODEGEN_EMIT_KERNELBUILDER_H

#include "qdq/Codegen/Emit/Index.h"
#include "qdq/Codegen/IR/LoopNest.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq {

/// Structured loops over indices.
class LoopBuilder {
public:
  LoopBuilder(Location loc, Block *block)
      : b(ImplicitLocOpBuilder::atBlockEnd(loc, block)) {}

  Index index(Value value) { return {b, value}; }
  Index index(int64_t number) { return {b, number}; }
  Index select(Value condition, Index then, Index otherwise) {
    return index(b.createOrFold<arith::SelectOp>(condition, then, otherwise));
  }
  Value zero(Type type);
  /// An integer, in each lane if `type` is a vector.
  Value splat(Type type, int64_t number);
  /// `count` elements of `type` in `bytes`, from the byte `offset`.
  Value view(Value bytes, Index offset, Type type, Index count);
  Value loadVector(Type elementType, int64_t length, Value memory,
                   Value offset);

  void when(Value condition, function_ref<void()> body);
  void unless(Value condition, function_ref<void()> body);
  SmallVector<Value> ifElse(Value condition,
                            function_ref<SmallVector<Value>()> then,
                            function_ref<SmallVector<Value>()> otherwise);
  void forRange(Index end, int64_t step, function_ref<void(Index)> body);
  SmallVector<Value>
  forRange(Index begin, Index end, int64_t step, ValueRange carried,
           function_ref<SmallVector<Value>(Index, ValueRange)> body);
  SmallVector<Value>
  repeatWhile(ValueRange start, function_ref<Value(ValueRange)> holds,
              function_ref<SmallVector<Value>(ValueRange)> step);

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

/// Scratch that holds some rows of a tensor between two stages. Its leading
/// axes are at one point.
struct RowWindow {
  Value firstRow, rowStride;
};

/// Builds the buffer form of a kernel, beside its tensor form.
class KernelBuilder : public LoopBuilder {
public:
  /// Gives the empty block `entry` an argument for each scalar, and for each
  /// tensor its memory, as `bytesType`, and its dynamic sizes.
  KernelBuilder(kernel::FuncOp source, Block *entry, MemRefType bytesType,
                int64_t numLanes);
  virtual ~KernelBuilder() = default;

  /// The memory of an argument or a result of the tensor form, or null. It is
  /// typed, except for a packed tensor.
  Value getBuffer(Value tensor) const {
    return buffers.lookup(lookThroughStages(tensor));
  }
  /// Null unless `setWindow` gave the tensor its buffer.
  const RowWindow *getWindow(Value tensor) const;
  void setWindow(Value tensor, Value buffer, RowWindow window);
  /// Makes `buffer` the memory of a member's result.
  void setBuffer(Value tensor, Value buffer) {
    buffers[lookThroughStages(tensor)] = buffer;
  }
  /// From now on, a member's result is read from its buffer, and not computed.
  void markStored(Value tensor) { stored.insert(lookThroughStages(tensor)); }
  bool isStored(Value tensor) const {
    return stored.contains(lookThroughStages(tensor));
  }
  /// The counterpart of a scalar that is defined outside the generic ops.
  Value getScalar(Value scalar) const { return scalars.lookup(scalar); }
  Index getSize(Value tensor, int64_t axis);
  /// The size that its buffer has, which is more where it appends to state.
  Index getExtent(Value tensor, int64_t axis);
  Index getLoopSize(const LoopNest &nest, unsigned loop);
  Index countPoints(const LoopNest &nest, ArrayRef<unsigned> loops);
  /// Sets `point[loops]` to the `flat`-th point of those loops.
  void locate(const LoopNest &nest, ArrayRef<unsigned> loops, Index flat,
              MutableArrayRef<Value> point);

  /// Reads a buffer of up to `kMostTableEntries` f32 at a vector of indices.
  /// Null if the target has no better way than a gather.
  virtual Value lookUp(Value table, int64_t size, Value indices,
                       OpBuilder::InsertPoint outside) {
    return nullptr;
  }

  /// The `vector` that the thread at `distance` has, by exclusive or.
  virtual Value exchange(Value vector, int64_t distance) {
    llvm_unreachable("only a GPU's configurations take exchanges");
  }

  /// The length of the vectors of each `LaneEmitter` that is made from now on.
  int64_t numLanes;
  /// Whether a branch is cheaper than a masked gather of one element.
  bool branchesAroundLoads = false;

private:
  DenseMap<Value, Value> buffers;
  DenseMap<Value, RowWindow> windows;
  DenseSet<Value> stored;
  /// Of the members that append.
  DenseMap<Value, Value> destinations;
  DenseMap<Value, Value> scalars;
  DenseMap<Value, SmallVector<Value>> argumentSizes;
};

/// Replaces a kernel by a function of its name, whose empty block `emit` fills.
LogicalResult
replaceKernel(SymbolTable &symbols, kernel::FuncOp source,
              function_ref<LogicalResult(kernel::FuncOp, func::FuncOp)> emit);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_EMIT_KERNELBUILDER_H
