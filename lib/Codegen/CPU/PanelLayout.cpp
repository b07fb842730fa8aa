//===- PanelLayout.cpp - How a packed operand lies in memory --------------===//

#include "PanelLayout.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

Operands cpu::getOperands(RankedTensorType packed) {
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
      stepK(isInteger() ? target.integerDotLength : 1 + hasPairs()) {}

Type PanelLayout::getLhsType(Builder &b) const {
  return operands == Operands::F32 ? Type(b.getF32Type())
                                   : b.getIntegerType(32 / stepK);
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
  int64_t bytesPerK, columnSumBytes;
};
} // namespace

static PanelSize getPanelSize(Operands operands) {
  switch (operands) {
  case Operands::F32:
    return {1, 4 * kPanelColumns, 0};
  case Operands::BF16Pairs:
    return {2, 2 * kPanelColumns, 0};
  case Operands::Int8:
    return {4, kPanelColumns, 4 * kPanelColumns};
  case Operands::Int4:
    return {1, kPanelColumns / 2, 0};
  }
  llvm_unreachable("unknown operands");
}

Index PanelLayout::getElementBytes(Index sizeK) const {
  PanelSize size = getPanelSize(operands);
  return sizeK.roundUp(size.multiple) * size.bytesPerK;
}

Index PanelLayout::getPanelBytes(Index sizeK) const {
  return getElementBytes(sizeK) + getPanelSize(operands).columnSumBytes;
}

int64_t PanelLayout::getPanelBytes(int64_t sizeK) const {
  PanelSize size = getPanelSize(operands);
  return llvm::alignTo(sizeK, size.multiple) * size.bytesPerK +
         size.columnSumBytes;
}
