//===- Contraction.h - What the kernels of a contraction share --*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CUDA_CONTRACTION_H
#define QDQ_LIB_CODEGEN_CUDA_CONTRACTION_H

#include "Launcher.h"

namespace mlir::qdq::cuda {

/// The depth of a weight that a kernel decodes is a multiple of this.
inline constexpr int64_t kLeastDecodedRun = 8;
/// The sums of one `mma.sync`. The thread at place `p` of the warp has those in
/// the rows `p / 4` and `p / 4 + 8`, and the columns `p % 4 * 2` and the next.
inline constexpr int64_t kMmaRows = 16, kMmaColumns = 8;

inline int64_t countChunkTerms(Type termType) {
  return kChunkBytes / getByteWidth(termType);
}

/// A contraction as `qdq-cuda-prepare-contractions` leaves it.
struct Product : TiledContraction {
  Product(KernelBuilder &k, const TiledContraction &loops);

  linalg::GenericOp op;
  Type termType, sumType;
  /// Whether the kernel computes the right side from its codes.
  bool decodes;
  Index numBatches, numRows, numColumns, depth;
};

/// Builds the parts of a product in which its kernels do not differ.
class ProductBuilder : protected Product {
protected:
  ProductBuilder(DeviceKernel &k, const TiledContraction &loops)
      : Product(k, loops), k(k), b(k.b), point(op.getNumLoops()) {}

  /// These go to the last row or column if they are asked for one past it.
  void goToRow(Index row);
  void goToColumn(Index column);
  /// `count` terms of a side at the current point, as a vector of i32.
  Value readWords(const Side &side, Index start, int64_t count);

  /// Adds a 16 x 8 product to four `sums`, from four words and from two.
  void multiply(const Side &tall, ValueRange tallWords, const Side &flat,
                ValueRange flatWords, MutableArrayRef<Value> sums);
  /// Adds the product of two words that hold f32.
  void multiplyAdd(Value lhs, Value rhs, Value &sum);

  /// Runs the rest of the kernel on a vector of sums in adjacent columns.
  /// Stores nothing if they lie outside the result.
  void finish(Index row, Index column, Value sums);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  SmallVector<Value> point;
};

/// Each adds its variants, for the sizes that no earlier one takes.
void addThinKernel(Launcher &launcher, const Product &product);
void addWarpgroupKernels(Launcher &launcher, const Product &product);
void addWarpKernels(Launcher &launcher, const Product &product);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_CONTRACTION_H
