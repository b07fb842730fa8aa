//===- Layout.h - How tensors and tiles lie in memory -----------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_LAYOUT_H
#define QDQ_LIB_CODEGEN_CPU_LAYOUT_H

#include "qdq/Codegen/Common/Index.h"
#include "qdq/Codegen/Common/Kernels.h"
#include "qdq/Runtime/InstructionSet.h"

namespace mlir::qdq::cpu {

/// The length of the vectors in all loops but the tile's, on every CPU.
inline constexpr int64_t kLanes = kPartialSums;
inline constexpr int64_t kCacheLine = 64;
/// How many bytes ahead a single row asks for the weights that it streams
/// through.
inline constexpr int64_t kStreamingDistance = 2048;
/// A packed matrix is a series of strips of this many columns.
inline constexpr int64_t kStripColumns = 64;

inline VectorType getVectorType(Type element) {
  return VectorType::get({kLanes}, element);
}

/// What a tile multiplies.
enum class Terms : uint8_t {
  Reals,
  /// Pairs of bf16, as their bits. The first of a pair is in the upper half.
  BFloats,
  Bytes,
  /// Bytes by 4-bit codes. A byte has those of two steps, which count 16 times.
  Nibbles,
};

/// Those of a packed tensor.
Terms getTerms(RankedTensorType packed);

/// The bytes of a tensor, packed or in row-major order.
Index getTensorBytes(ImplicitLocOpBuilder &b, Value tensor);

/// A block of sums that stays in registers for the whole depth.
///
/// A strip holds its panels, each `columns` wide, and then, for bytes, the sum
/// of each column as i32. A panel goes down the depth in steps, and a step
/// holds `depth` adjacent terms of every column. The size of a strip depends
/// only on `terms`.
struct Tile {
  Terms terms;
  int64_t rows;
  int64_t columns;
  /// The lanes of one register.
  int64_t lanes;
  /// The terms that one instruction adds to each lane.
  int64_t depth;
  /// How many of `columns` are computed, which is all but in a narrow strip.
  int64_t usedColumns = columns;
  /// Whether the CPU is known to have the instruction for `Terms::BFloats`.
  bool isNative = false;

  bool isInteger() const { return terms >= Terms::Bytes; }
  bool hasNibbles() const { return terms == Terms::Nibbles; }
  /// The left side is packed in this type, so that a step is 32 bits.
  Type getLhsType(Builder &b) const;
  Type getRhsType(Builder &b) const;
  Type getSumType(Builder &b) const;
  /// Of a strip with this many terms in a column: its panels, and all of it.
  Index getPanelBytes(Index length) const;
  Index getBytes(Index length) const;
};

/// Without AVX-512, `Terms::BFloats` are widened to `Terms::Reals`.
Tile getTile(qdqrt::InstructionSet isa, Terms terms);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_LAYOUT_H
