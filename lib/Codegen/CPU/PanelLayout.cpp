//===- PanelLayout.cpp - How a packed operand lies in memory --------------===//

#include "PanelLayout.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

using qdqrt::ByteDot;
using qdqrt::WeightDot;

static Operands getPackedOperands(RankedTensorType packed) {
  bool isNarrow = cast<PackedAttr>(packed.getEncoding()).getIsNarrow();
  if (packed.getElementType().isInteger())
    return isNarrow ? Operands::Int4 : Operands::Int8;
  return isNarrow ? Operands::BF16Pairs : Operands::F32;
}

PanelLayout::PanelLayout(const qdqrt::CpuTarget &target, Operands wanted)
    : operands(wanted == Operands::BF16Pairs && target.bf16DotFeature.empty()
                   ? Operands::F32
                   : wanted),
      microPanelColumns(target.tileN), lanes(target.vectorLanes),
      stepK(1 + hasPairs()), byteDot(target.byteDot),
      readsLanes(target.has("neon")) {
  if (isInteger())
    stepK =
        byteDot == ByteDot::Quads || byteDot == ByteDot::UnsignedQuads ? 4 : 2;
}

PanelLayout::PanelLayout(const qdqrt::CpuTarget &target,
                         RankedTensorType packed)
    : PanelLayout(target, getPackedOperands(packed)) {
  WeightDot offered = target.chooseWeightDot(packed.getShape().back());
  if (operands == Operands::Int8 || (hasPairs() && offered == WeightDot::Tiles))
    weightDot = offered;
  // No sum of nibbles is too large, so they need no least K.
  if (hasNibbles() && target.weightDot == WeightDot::ShortSums)
    weightDot = WeightDot::ShortSums;
  if (weightDot == WeightDot::ShortSums) {
    byteDot = ByteDot::Quads;
    stepK = 4;
  } else if (usesBlocks()) {
    stepK = 8;
  }
}

bool PanelLayout::isRhsUnsigned() const {
  return isInteger() && (byteDot == ByteDot::UnsignedPairs ||
                         byteDot == ByteDot::UnsignedQuads);
}

bool PanelLayout::hasUnsignedNibbles() const {
  return isRhsUnsigned() || weightDot == WeightDot::ShortSums;
}

int64_t PanelLayout::getReach() const {
  if (hasExcess() || usesBlocks())
    return 16;
  if (!isInteger() || !readsLanes)
    return stepK;
  // A group of nibbles may end after the two steps that share their bytes.
  return stepK * (hasNibbles() && !hasLongGroups ? 2 : 4);
}

int64_t PanelLayout::getLeastRows() const {
  return usesTiles() ? kTileRows : 1 + usesBlocks();
}

Type PanelLayout::getLhsType(Builder &b) const {
  if (operands == Operands::F32)
    return b.getF32Type();
  return b.getIntegerType(hasPairs() || byteDot == ByteDot::Widened ? 16 : 8);
}

Type PanelLayout::getRhsType(Builder &b) const {
  return isInteger() ? b.getI8Type() : getLhsType(b);
}

Type PanelLayout::getAccumulatorType(Builder &b) const {
  return isInteger() ? Type(b.getI32Type()) : b.getF32Type();
}

namespace {
struct PanelSize {
  /// K is padded to a multiple of this.
  int64_t multiple;
  int64_t bytesPerK, trailingBytes;
};
} // namespace

static PanelSize getPanelSize(const PanelLayout &layout) {
  switch (layout.operands) {
  case Operands::F32:
    return {1, 4 * kPanelColumns, 0};
  case Operands::BF16Pairs:
    return {2, 2 * kPanelColumns, 0};
  case Operands::Int8:
    return {std::max<int64_t>(layout.getReach(), 4), kPanelColumns,
            4 * kPanelColumns + layout.hasExcess() * kCacheLine};
  case Operands::Int4:
    return {1, kPanelColumns / 2, 0};
  }
  llvm_unreachable("unknown operands");
}

Index PanelLayout::getElementBytes(Index sizeK) const {
  PanelSize size = getPanelSize(*this);
  return sizeK.roundUp(size.multiple) * size.bytesPerK;
}

Index PanelLayout::getPanelBytes(Index sizeK) const {
  return getElementBytes(sizeK) + getPanelSize(*this).trailingBytes;
}

int64_t PanelLayout::getPanelBytes(int64_t sizeK) const {
  PanelSize size = getPanelSize(*this);
  return llvm::alignTo(sizeK, size.multiple) * size.bytesPerK +
         size.trailingBytes;
}
