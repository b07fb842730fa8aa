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
/// How many bytes ahead a single row asks for the weights that it streams through.
inline constexpr int64_t kStreamingDistance = 2048;
/// A packed matrix is a series of strips of this many columns.
inline constexpr int64_t kStripColumns = 64;

inline VectorType getVectorType(Type element) {
  return VectorType::get({kLanes}, element);
}

/// A strip holds its panels, each `tile.columns` wide, and then the sum of each
/// column as i32. A panel goes down the depth in steps, and a step holds
/// `tile.depth` adjacent terms of every column. The size of a strip does not
/// depend on the tile. A strip of nibbles has no sums.
Index getStripPanelBytes(Index depth, bool isInteger, bool hasNibbles);
Index getStripBytes(Index depth, bool isInteger, bool hasNibbles);

/// The bytes of a tensor, packed or in row-major order.
Index getTensorBytes(ImplicitLocOpBuilder &b, Value tensor);

/// A block of sums that stays in registers for the whole depth.
struct Tile {
  bool isInteger;
  int64_t rows;
  int64_t columns;
  /// The lanes of one register.
  int64_t lanes;
  /// The terms that one instruction adds to each lane.
  int64_t depth;

  /// How many of `columns` are computed, which is all but in a narrow strip.
  int64_t usedColumns = columns;
  /// Whether a byte of the right side has two steps' terms, which count 16 times.
  bool hasNibbles = false;

  /// The left side is packed in this type, so that a step is 32 bits.
  Type getLhsType(Builder &b) const;
  Type getRhsType(Builder &b) const;
  Type getSumType(Builder &b) const;

  Index getPanelBytes(Index terms) const { return getStripPanelBytes(terms, isInteger, hasNibbles); }
  Index getBytes(Index terms) const { return getStripBytes(terms, isInteger, hasNibbles); }
};

Tile getTile(qdqrt::InstructionSet isa, bool isInteger);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_LAYOUT_H
