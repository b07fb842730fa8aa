//===- MatmulBuilder.h - What GEMM and GEMV share ---------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_MATMULBUILDER_H
#define QDQ_LIB_CODEGEN_CUDA_MATMULBUILDER_H

#include "Launcher.h"

#include "llvm/ADT/MapVector.h"

namespace mlir::qdq::cuda {

inline int64_t countChunkElements(Type elementType) {
  return kChunkBytes / getByteWidth(elementType);
}

/// A matmul as `qdq-cuda-prepare-matmuls` leaves it, with its sizes on the host
/// or in a kernel.
struct MatmulShape : MatmulLoops {
  MatmulShape(KernelBuilder &k, kernel::MatmulOp op);

  kernel::MatmulOp op;
  LoopNest nest;
  MatmulOperand lhs, rhs;
  Type elementType, accumulatorType;
  Index numBatches, sizeM, sizeN, sizeK;
};

/// Reads operands, multiplies fragments and runs the epilogue, for one thread.
class MatmulBuilder : public MatmulShape {
public:
  MatmulBuilder(DeviceKernel &k, kernel::MatmulOp op)
      : MatmulShape(k, op), k(k), b(k.b), point(nest.getNumLoops()) {}

  void goToBatch(Index batch);
  /// These go to the last row or column if they are asked for one past it.
  void goToRow(Index row);
  void goToColumn(Index column);
  /// How many elements into an operand's buffer the current row or column is.
  Index locate(const MatmulOperand &operand);
  /// `count` elements of it from `start` along K, as a vector of i32.
  Value readWords(const MatmulOperand &operand, Index start, int64_t count);
  /// `count` elements from `start` along `loop`, as a vector of `type`. They
  /// are zeros past its end, and if `exists` is false. Unless `isRagged`, the
  /// end is not among them.
  Value readOrZeros(const MatmulOperand &operand, unsigned loop, Index start,
                    int64_t count, Type type, bool isRagged,
                    Value exists = nullptr);

  /// What the earlier matmuls of a chain gave at the same position.
  using Handover = llvm::SmallMapVector<Value, Lanes, 2>;
  /// Runs the epilogue on a vector of accumulators in adjacent columns. Stores
  /// nothing if they lie outside the result.
  void finish(Index row, Index column, Value accumulators,
              Handover *handover = nullptr);
  /// The same in the current row, if `stores` holds.
  void finishRow(Index column, Value accumulators, Value stores,
                 Handover *handover = nullptr);
  /// Adds the start of the sums, and makes that what the epilogue reads.
  void defineAccumulators(LaneEmitter &lanes, Value accumulators);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  /// In the matmul's loops.
  SmallVector<Value> point;
};

/// Numbers the tiles of all chains in turn. Runs `emit` for the chain that has
/// the tile `number`, with its number there.
void shareOutChains(DeviceKernel &k,
                    ArrayRef<SmallVector<kernel::MatmulOp>> chains,
                    Index number,
                    function_ref<Index(kernel::MatmulOp)> countTiles,
                    function_ref<void(ArrayRef<kernel::MatmulOp>, Index)> emit);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_MATMULBUILDER_H
