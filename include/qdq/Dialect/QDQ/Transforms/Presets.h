//===- Presets.h - What a preset makes of each layer ------------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_TRANSFORMS_PRESETS_H
#define QDQ_DIALECT_QDQ_TRANSFORMS_PRESETS_H

#include "qdq/Dialect/QDQ/Transforms/Features.h"

namespace mlir::qdq {

/// How many features a preset rotates together. More would cost more than they
/// gain, and 64 divides the widths of most models.
inline constexpr int64_t kPresetRotation = 64;

/// Whether the format is so coarse that its own error outweighs all others.
inline bool isCoarse(FormatAttr format) {
  return format &&
         (!isa<IntFormatAttr>(format) || format.getTraits().codeWidth != 8);
}

/// Whether the convolution reads one pixel of each sample.
bool isPooled(const Features &features);

inline bool isEqualized(Rung rung) {
  return rung != Rung::Calibrated && rung != Rung::Plain;
}

inline bool isCalibrated(Rung rung) {
  return rung == Rung::Calibrated || rung == Rung::CalibratedEqualized;
}

/// Gives the open weights their formats and their groups, which need no data.
void chooseWeightFormats(MutableArrayRef<Layer> layers);

/// The rungs that the recipe leaves to choose from, the cheapest first.
SmallVector<Rung> listRungs(const Features &features);

/// Closes every scheme, by the layer's `qdq.choice`, or else by its kind. Each
/// method is then set, and is on only where it applies.
LogicalResult settleSchemes(MutableArrayRef<Layer> layers);

/// The same, with only such methods as hold while the weights change.
void settleSchemesForTraining(MutableArrayRef<Layer> layers);

/// The same, with all methods whose result training can go on from.
LogicalResult settleSchemesForWarmStart(MutableArrayRef<Layer> layers);

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_TRANSFORMS_PRESETS_H
