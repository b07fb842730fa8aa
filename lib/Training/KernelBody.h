//===- KernelBody.h - What the quantizers' kernels share --------*- C++ -*-===//

#ifndef QDQ_LIB_TRAINING_KERNELBODY_H
#define QDQ_LIB_TRAINING_KERNELBODY_H

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Ranges.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Training/TrainingKernel.h"

namespace mlir::qdq {

/// One end of a recorded range, moved towards a batch's by `momentum`, or
/// widened if that is negative. All are scalars.
Value buildMovedEnd(ImplicitLocOpBuilder &b, RealRange batch,
                    RealRange recorded, Value momentum, bool isMax);

/// Each `build` method adds a kernel's arguments, and returns its results.
class KernelBody {
public:
  KernelBody(ImplicitLocOpBuilder &b, const TrainingKernelSpec &spec);

  // Scales.cpp
  SmallVector<Value> buildForward();
  Value buildMaskGradient();
  SmallVector<Value> buildBackward();
  SmallVector<Value> buildRange();
  SmallVector<Value> buildObserver();
  Value buildRoundBlocks();
  Value buildRotation();
  // Fused.cpp
  SmallVector<Value> buildFused();
  Value buildFusedGradient();
  // Widths.cpp
  Value buildRoundToWidths();
  SmallVector<Value> buildWidthsGradient();
  Value buildTrackWidth();
  // Codebooks.cpp
  Value buildToIndices();
  Value buildFromIndices();
  SmallVector<Value> buildEntropy();
  Value buildEntropyGradient();
  // FourBit.cpp
  SmallVector<Value> buildPack4Bit();
  Value buildUnpack4Bit();
  SmallVector<Value> buildCompressScales();
  Value buildExpandScales();
  Value buildLinear4Bit();

private:
  Value take(Type element, ArrayRef<int64_t> shape);
  Value takeRow(Type element) { return take(element, ShapedType::kDynamic); }
  Value takeTensor(Type element);
  Value takeBlocks(Type element);
  Value buildUnitScale() { return buildFilled(b, {}, Scalar::real(b, 1)); }

  bool sharesColumns() const {
    return !sharedAxes.empty() && spec.block.back() != kWholeAxis;
  }
  bool isOneBlock() const { return sharedAxes.size() == spec.block.size(); }
  Value shortenColumns(Value tensor, double neutral,
                       function_ref<Value(Scalar, Scalar)> combine);
  /// The scale and the zero point for each range.
  QuantParams chooseParams(RealRange range);
  /// `y`, and with `hasMask` also where the gradient passes.
  SmallVector<Value> round(Value x, QuantParams params,
                           DenseI64ArrayAttr lengths, bool hasMask);
  Value applyMask(Value gradient, Value mask);
  Value rotateRows(Value tensor);
  RealRange observeRows(Value x, RealRange recorded);
  RealRange observeWhole(Value x, std::optional<RealRange> recorded);
  /// One sum for each block.
  Value sumBlocks(Value terms);

  ImplicitLocOpBuilder &b;
  Block *entry;
  const TrainingKernelSpec &spec;
  Type f32;
  DenseI64ArrayAttr block;
  SmallVector<int64_t> sharedAxes;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_TRAINING_KERNELBODY_H
