//===- MatmulBuilder.h - What GEMM and GEMV share ---------------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_MATMULBUILDER_H
#define QDQ_LIB_CODEGEN_CUDA_MATMULBUILDER_H

#include "Launcher.h"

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

  /// One `mma.sync`: adds A, of 16 rows in four words, times B, of 8 columns in
  /// two, to four accumulators.
  void mma(const MatmulOperand &operandA, ValueRange wordsA,
           const MatmulOperand &operandB, ValueRange wordsB,
           MutableArrayRef<Value> accumulators);
  /// Adds the product of two words that hold f32.
  void fma(Value left, Value right, Value &accumulator);

  /// Runs the epilogue on a vector of accumulators in adjacent columns. Stores
  /// nothing if they lie outside the result.
  void finish(Index row, Index column, Value accumulators);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;

private:
  SmallVector<Value> point;
};

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_MATMULBUILDER_H
