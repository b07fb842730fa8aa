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

/// Those of a packed tensor.
Operands getOperands(RankedTensorType packed);

/// A panel has `kPanelColumns` columns of the right side. It holds its
/// micro-panels and then, for `Int8`, the sum of each column as i32. A
/// micro-panel goes along K in steps, each with `stepK` adjacent elements of
/// every column.
struct PanelLayout {
  /// A target without a dot product for `BF16Pairs` takes them as `F32`.
  PanelLayout(const qdqrt::CpuTarget &target, Operands wanted);

  bool isInteger() const { return operands >= Operands::Int8; }
  bool hasNibbles() const { return operands == Operands::Int4; }
  bool hasPairs() const { return operands == Operands::BF16Pairs; }
  /// The left side is packed in this type, so that a step is 32 bits.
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
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_PANELLAYOUT_H
