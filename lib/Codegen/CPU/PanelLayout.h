//===- PanelLayout.h - How a packed operand lies in memory ------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_PANELLAYOUT_H
#define QDQ_LIB_CODEGEN_CPU_PANELLAYOUT_H

#include "qdq/Codegen/Emit/Index.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Target/Target.h"

namespace mlir::qdq::cpu {

using host::kCacheLine;

/// How many bytes ahead a single row prefetches the weights that it streams
/// through.
inline constexpr int64_t kStreamingDistance = 2048;

inline constexpr int64_t kNumTiles = 8, kTileRows = 16, kTileRowBytes = 64;

inline VectorType getVectorType(Type element) {
  return VectorType::get({kLanes}, element);
}

/// What a microkernel multiplies.
enum class Operands : uint8_t {
  F32,
  /// Pairs of bf16, as their bits. The first of a pair is in the upper half.
  BF16Pairs,
  /// Unsigned by signed bytes.
  Int8,
  /// Bytes by 4-bit codes. A byte has the codes of two steps along K, and each
  /// is multiplied as the upper half of a byte: 16 times its value.
  Int4,
};

/// A panel has `kPanelColumns` columns of the right side. It holds its
/// micro-panels and then, for `Int8`, the sum of each column as i32. A
/// micro-panel goes along K in steps, each with `stepK` adjacent elements of
/// every column. With `hasExcess`, a line that locates the excess comes last.
struct PanelLayout {
  /// For a right side that the kernel packs. A target without a dot product for
  /// `BF16Pairs` takes them as `F32`.
  PanelLayout(const qdqrt::CpuTarget &target, Operands wanted);
  /// For a weight that is packed at load.
  PanelLayout(const qdqrt::CpuTarget &target, RankedTensorType packed);

  bool isInteger() const { return operands >= Operands::Int8; }
  bool hasNibbles() const { return operands == Operands::Int4; }
  bool hasPairs() const { return operands == Operands::BF16Pairs; }
  bool hasExcess() const {
    return weightDot == qdqrt::WeightDot::ShortSums && !hasNibbles();
  }
  bool usesBlocks() const { return weightDot == qdqrt::WeightDot::Blocks; }
  bool usesTiles() const { return weightDot == qdqrt::WeightDot::Tiles; }
  /// Whether codes on the right are stored as unsigned ones.
  bool isRhsUnsigned() const;
  /// The same for nibbles, which may be made signed again as they are read.
  bool hasUnsignedNibbles() const;
  /// The microkernel reads a row of the left side in parts of this length.
  int64_t getReach() const;
  /// It also computes rows past the last, up to a multiple of this.
  int64_t getLeastRows() const;
  /// The left side is packed in this type.
  Type getLhsType(Builder &b) const;
  Type getRhsType(Builder &b) const;
  Type getAccumulatorType(Builder &b) const;

  /// Of a panel: without the sums of its columns, and with them.
  Index getElementBytes(Index sizeK) const;
  Index getPanelBytes(Index sizeK) const;
  int64_t getPanelBytes(int64_t sizeK) const;

  Operands operands;
  int64_t microPanelColumns;
  /// The accumulators in one register.
  int64_t lanes;
  /// The elements that one instruction adds to each accumulator.
  int64_t stepK;
  qdqrt::ByteDot byteDot;
  /// Whether a step takes its left side from one lane of a register, so that
  /// one load serves several steps.
  bool readsLanes;
  /// Whether each group of nibbles is a multiple of four steps.
  bool hasLongGroups = false;
  qdqrt::WeightDot weightDot = qdqrt::WeightDot::None;
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_PANELLAYOUT_H
