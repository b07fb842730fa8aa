//===- Packing.h - Operands, as the microkernel reads them ------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_PACKING_H
#define QDQ_LIB_CODEGEN_CPU_PACKING_H

#include "CpuKernel.h"

namespace mlir::qdq::cpu {

/// An operand of a matmul, as lines along K.
struct OperandLines {
  LoopNest nest;
  IndexedTensor values;
  unsigned kLoop;
  /// Whether codes move between the signed and the unsigned range.
  bool shifts;
  /// Whether they are read for `Operands::BF16Pairs`.
  bool keepsBits = false;

  /// Reads a vector of elements along `laneLoop`, with 16-bit floats widened or
  /// as their bits.
  Value read(CpuKernel &k, ArrayRef<Value> point, unsigned laneLoop,
             const VectorStep &step) const;
  /// Copies the line at `point` to `elements`, from `offset`. Zeros follow it
  /// up to a whole vector.
  void copy(CpuKernel &k, ArrayRef<Value> point, Value elements,
            Index offset) const;
};

/// Lays the right side of a matmul out in panels.
class PanelPacker {
public:
  /// Reserves its scratch. What `isDequantized` has its columns side by side.
  PanelPacker(CpuKernel &kernel, const PanelLayout &layout,
              const OperandLines &operand, unsigned nLoop,
              bool isDequantized = false);

  /// Fills the columns from `begin` to `end` of the bytes `panel`, which starts
  /// at the operand's `firstColumn`. `point` has the batch loops.
  void pack(ArrayRef<Value> point, Index firstColumn, Index begin, Index end,
            Value panel);

private:
  Index locate(Index column, Index position);
  void interleave(SmallVector<Value> point, const VectorStep &columns,
                  Index column, Value microPanels);
  void transpose(SmallVector<Value> point, Index first, Index column,
                 Value microPanels);
  void sumColumns(Index numUsed, Value microPanels, Value sums);

  CpuKernel &k;
  ImplicitLocOpBuilder &b;
  PanelLayout layout;
  OperandLines operand;
  unsigned nLoop;
  Index sizeN, sizeK, panelElements, lineElements;
  /// Scratch for `kLanes` lines, if the operand has its elements side by side.
  Value lines;
};

/// The bytes of one of the panels in `packed`.
Value getPanel(CpuKernel &k, const PanelLayout &layout, Value packed,
               Index sizeK, Index number);

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_PACKING_H
