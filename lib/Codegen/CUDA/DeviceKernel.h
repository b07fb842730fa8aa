//===- DeviceKernel.h - The threads and memory of a GPU kernel --*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_DEVICEKERNEL_H
#define QDQ_LIB_CODEGEN_CUDA_DEVICEKERNEL_H

#include "qdq/Codegen/Emit/LaneEmitter.h"
#include "qdq/Target/Target.h"

namespace mlir::qdq::cuda {

/// The array of a module whose size is given at launch.
inline constexpr StringLiteral kSharedMemoryName = "shared";

MemRefType getSharedMemoryType(MLIRContext *context);

/// Builds what one thread of a kernel does.
class DeviceKernel final : public KernelBuilder {
public:
  DeviceKernel(kernel::FuncOp source, Block *entry, int64_t numLanes,
               const qdqrt::GpuTarget &target);

  Value lookUp(Value table, int64_t size, Value indices,
               OpBuilder::InsertPoint outside) override;
  Value exchange(Value vector, int64_t distance) override {
    return shuffle(vector, laneId ^ distance);
  }

  /// Gives the kernel a last argument for `scratch`.
  void addScratch(Block &entry);

  /// An emitter at `point`, whose lanes go along `loop` from `start`, a
  /// multiple of their number.
  LaneEmitter getLanes(SmallVector<Value> point, std::optional<unsigned> loop,
                       Index start, Value mask = nullptr);

  /// A chunk of a tensor's memory, or of shared memory, that starts at a byte.
  Value viewGlobal(Value tensor, Index byte, Type elementType);
  Value viewShared(Index byte, Type elementType);
  /// The same, with any number of elements.
  Value viewShared(Index byte, Type elementType, int64_t count);
  Index getSharedAddress();
  /// These take a vector that is aligned to its size.
  Value loadShared(Index byte, Type elementType, int64_t length);
  void storeShared(Index byte, Value vector);
  /// `ldmatrix`: each eight threads name the rows of a matrix of 8 x 16 bytes.
  /// Returns the thread's word of each of the four.
  SmallVector<Value> loadMatrices(Index byte, bool transposed = false);

  /// Into the second-level cache.
  void prefetch(Value tensor, Index byte);
  /// `cp.async` of a chunk, of which all but the first `size` bytes are zeros.
  void startCopy(Index to, Value from, Value size = nullptr);
  /// Brings a chunk that was just read to shared memory. Wherever it is a plain
  /// load, that is by `startCopy`, and takes no registers.
  void stageChunk(Index to, Value chunk);
  /// Ends a group of copies.
  void commitCopies();
  /// For this thread's copies, but for its last groups.
  void waitForCopies(int64_t numPending);

  /// One `mma.sync`: adds A, of 16 rows in four words, times B, of 8 columns in
  /// two, to four accumulators. Integer types have a sign or none.
  void mma(Type typeA, ValueRange wordsA, Type typeB, ValueRange wordsB,
           MutableArrayRef<Value> accumulators);
  /// Adds the product of two words that hold f32.
  void fma(Value left, Value right, Value &accumulator);
  /// Two floats as a word of two 16-bit ones.
  Value packPair(Value first, Value second, Type type);

  SmallVector<Value> split(Value vector);
  Value join(ValueRange elements);
  /// What lane `source` of this warp has as `value`, which
  /// is a scalar or a vector.
  Value shuffle(Value value, Index source);
  Value holdsAnywhereInWarp(Value condition);
  void waitForWarp();
  void waitForBlock();

  /// The positions of the block in the grid, of the thread in the block, of its
  /// warp in the block, and of the thread in its warp.
  Index block, thread, warp, laneId;
  /// Whether all threads of a warp reach what is being built.
  bool isConverged = false;
  /// The f32 that one launch leaves to the next, if the variant has any.
  Value scratch;
  const qdqrt::GpuTarget &target;
  bool usesFloat8Mma = false;
};

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_DEVICEKERNEL_H
