//===- Attention.h - Flash attention ----------------------------*- C++ -*-===//
//
// A block takes some queries through the keys, a tile at a time. Each warp
// keeps its scores in registers, with the maximum and the sum so far, and
// rescales what it has whenever the maximum grows. Weights that are quantized
// cannot be rescaled, so for them a first sweep finds the maximum and the sum.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_LIB_CODEGEN_CUDA_ATTENTION_H
#define QDQ_LIB_CODEGEN_CUDA_ATTENTION_H

#include "MatmulBuilder.h"
#include "qdq/Codegen/IR/AttentionLayout.h"
#include "qdq/Codegen/IR/Softmax.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

namespace mlir::qdq::cuda {

/// The sizes of a call, on the host or in a kernel.
struct AttentionShape {
  AttentionShape(KernelBuilder &k, kernel::AttentionOp op,
                 kernel::GpuAttentionAttr config);

  Index countBlocks() const { return numKvHeads * numRowTiles * numSplits; }
  /// Each warp of a split leaves one part for each of its rows.
  Index countParts() const { return numSplits * config.getKeyWarps(); }
  /// A part has the accumulators, and then the maximum and the sum.
  int64_t getPartLength() const { return layout.values.paddedWidth + 4; }

  kernel::AttentionOp op;
  kernel::GpuAttentionAttr config;
  AttentionLayout layout;
  LoopNest nest;
  SmallVector<unsigned> headLoops;
  int64_t kvGroup;
  /// A head of keys has a row for each query of each head that shares it.
  Index numKvHeads, numQueries, numRows, numKeys;
  Index numRowTiles, numKeyTiles, numSplits;
};

/// What the two launches share.
class AttentionBuilder : public AttentionShape {
public:
  AttentionBuilder(DeviceKernel &k, kernel::AttentionOp op,
                   kernel::GpuAttentionAttr config);

protected:
  /// The point of the heads and queries, in a stage with so many more loops.
  /// Past the last row, it is that.
  SmallVector<Value> locateRow(Index kvHead, Index row, unsigned numMore);
  /// The element of the scratch at which a part starts.
  Index locatePart(Index kvHead, Index row, Index part) const;
  /// What to subtract from the scores: their maximum, or 0 if there is none.
  Scalar getShift(Value max);
  Value foldThreads(Value value, int64_t count, bool takesMax);
  /// Divides a vector of accumulators as the softmax does.
  Value normalize(Value accumulators, Value sum);

  /// What a quantizer of the weights computes once for a row, as its scale.
  using RowValues = MatmulBuilder::Handover;
  RowValues describeRow(ArrayRef<Value> rowPoint, Value max, Value sum);
  /// The factor of a key's value, in f32. `lanes` is at that score.
  Value quantizeWeight(LaneEmitter &lanes, Value score, Value max, Value sum,
                       const RowValues &row);

  DeviceKernel &k;
  ImplicitLocOpBuilder &b;
  MatmulBuilder scores, output;
  Softmax softmax;

private:
  /// `visit` has to bind each member from the `exp` on, but for the sum.
  void forEachAfterMax(LaneEmitter &lanes, Value score, Value max, Value sum,
                       function_ref<void(linalg::GenericOp)> visit);
};

void emitFlashAttention(DeviceKernel &k, kernel::AttentionOp op,
                        kernel::GpuAttentionAttr config);

} // namespace mlir::qdq::cuda

#endif // QDQ_LIB_CODEGEN_CUDA_ATTENTION_H
