//===- DeviceKernel.h - The threads and memory of a GPU kernel --*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_DEVICEKERNEL_H
#define QDQ_LIB_CODEGEN_CUDA_DEVICEKERNEL_H

#include "qdq/Codegen/Emit/LaneEmitter.h"

namespace mlir::qdq::cuda {

/// The array of a module whose size is given at launch.
inline constexpr StringLiteral kSharedMemoryName = "shared";

MemRefType getSharedMemoryType(MLIRContext *context);

/// Builds what one thread of a kernel does.
class DeviceKernel final : public KernelBuilder {
public:
  DeviceKernel(kernel::FuncOp source, Block *entry, int64_t numLanes);

  Value lookUp(Value table, int64_t size, Value indices,
               OpBuilder::InsertPoint outside) override;

  /// An emitter at `point`, whose lanes go along `loop` from `start`, a
  /// multiple of their number.
  LaneEmitter getLanes(SmallVector<Value> point, std::optional<unsigned> loop,
                       Index start);

  /// A chunk of a tensor's memory, or of shared memory, that starts at a byte.
  Value viewGlobal(Value tensor, Index byte, Type elementType);
  Value viewShared(Index byte, Type elementType);
  Index getSharedAddress();
  /// These take a vector that is aligned to its size.
  Value loadShared(Index byte, Type elementType, int64_t length);
  void storeShared(Index byte, Value vector);

  SmallVector<Value> split(Value vector);
  Value join(ValueRange elements);
  /// What lane `source` of this warp has as `value`, which
  /// is a scalar or a vector.
  Value shuffle(Value value, Index source);
  void waitForWarp();
  void waitForBlock();

  /// The positions of the block in the grid, of the thread in the block, of its
  /// warp in the block, and of the thread in its warp.
  Index block, thread, warp, laneId;
  /// Whether all threads of a warp reach what is being built.
  bool isConverged = false;
};

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_DEVICEKERNEL_H
