//===- Indirection.h - A convolution's windows, read in place ---*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_CPU_INDIRECTION_H
#define QDQ_LIB_CODEGEN_CPU_INDIRECTION_H

#include "Packing.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq::cpu {

/// The indirection buffer of a convolution, which takes the place of im2col. A
/// row of the left side is a window, and has a line of channels for each tap.
/// The buffer says where each line starts: in the input, or, if it is padding,
/// in scratch.
class Indirection {
public:
  /// Unless the lines are short, or do not lie in memory as `layout` reads
  /// them.
  static std::optional<Indirection>
  match(CpuKernel &k, const PanelLayout &layout, const OperandLines &lines);

  void reserve(Index blockRows, Index linesOfRow);
  /// Enters line `number` of the row at `slot`.
  void enter(ArrayRef<Value> point, Index slot, Index number);
  PackedRows locate(Index slot) const;

private:
  Indirection(CpuKernel &k, const OperandLines &lines) : k(&k), lines(lines) {}

  CpuKernel *k;
  OperandLines lines;
  /// Null if the operand is itself in memory.
  tensor::ExtractOp read;
  /// Of `read`, in its op's body. Null without padding.
  Value condition;
  Value input, starts, padding, numLines;
  int64_t length = 0;
};

} // namespace mlir::qdq::cpu

#endif // QDQ_LIB_CODEGEN_CPU_INDIRECTION_H
