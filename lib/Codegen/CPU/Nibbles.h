//===- Nibbles.h - Groups of 4-bit codes, in integer products ---*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_NIBBLES_H
#define QDQ_LIB_CODEGEN_CPU_NIBBLES_H

#include "PanelLayout.h"
#include "qdq/Codegen/Emit/KernelBuilder.h"

namespace mlir::qdq::cpu {

/// The products of this many nibbles with bytes fit two sums of 16 bits.
inline constexpr int64_t kShortSumNibbles = 32;
/// Short sums of unsigned nibbles start here, to stay in the signed range.
inline constexpr int64_t kShortSumStart = -0x8000;

/// The lower or the upper half of each byte: as its upper half, or as it is if
/// the sums have only 16 bits.
Value takeNibble(LoopBuilder &k, const PanelLayout &layout, Value bytes,
                 int64_t half);
/// Gives `copy` both halves of each step of a panel, as steps of their own.
void unpackNibbles(LoopBuilder &k, const PanelLayout &layout, Value panel,
                   Index numBytes, Value copy);

/// Some scales of a group in f32, with the 16 taken out that a nibble gains as
/// the upper half of a byte.
Value loadGroupScales(LoopBuilder &k, Value scales, Index offset,
                      int64_t numLanes);
/// What the sum of a group of unsigned nibbles starts from, for `length`
/// elements of the left side whose sum is `sum`.
Value buildGroupOffset(LoopBuilder &k, const PanelLayout &layout, Value sum,
                       Index length);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_NIBBLES_H
