//===- Fragments.h - 4-bit weights in fragment order ------------*- C++ -*-===//
//
// The codes are [N / 16, K / 64, 32 lanes, 4 words], so that a warp reads 512
// adjacent bytes, and has the A operands of four `mma.sync`. The scales are
// [N / 16, groups, 8, 2]. A word holds its even codes in its lower half and the
// odd ones in its upper, so that one mask gives two neighbors.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_LIB_CODEGEN_CUDA_FRAGMENTS_H
#define QDQ_LIB_CODEGEN_CUDA_FRAGMENTS_H

#include "DeviceKernel.h"

namespace mlir::qdq::cuda {

/// If `weight`, as N x K, is dequantized from signed 4-bit codes in groups, the
/// same from copies of its codes and scales in fragment order. Else null.
Value buildFragments(ImplicitLocOpBuilder &b, IndexedTensor weight,
                     ArrayRef<int64_t> shape);

/// Reads such copies. A pair is two 16-bit floats in an i32.
class FragmentReader {
public:
  FragmentReader(DeviceKernel &k, linalg::GenericOp producer);

  /// Whether both halves of a line are in one group.
  bool hasWholeLines() const { return groupLength % kLineElements == 0; }
  /// The chunk of `lane`. Word `i` has the column `lane / 4 + i % 2 * 8` of the
  /// tile, from `i / 2 * 32 + lane % 4 * 8` in the line.
  Value readCodes(Index tile, Index line, Index lane);
  /// A vector with the scales of those two columns, for a half of the line.
  Value readScales(Index tile, Index line, int64_t half, Index lane);

  /// The eight codes of a word as four pairs, in the order of K.
  SmallVector<Value> decode(Value word);
  /// The same, each times `scale`.
  SmallVector<Value> dequantize(Value word, Value scale);

  int64_t numTiles, numLines;

private:
  Value repeat(double number);
  Value fma(Value x, Value y, Value z);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  Value words, scales;
  FloatType type;
  int64_t groupLength;
};

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_FRAGMENTS_H
