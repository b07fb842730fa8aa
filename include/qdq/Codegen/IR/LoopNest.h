//===- LoopNest.h - The loops of a generic op or of a matmul ----*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_LOOPNEST_H
#define QDQ_CODEGEN_IR_LOOPNEST_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq {

/// An axis of a tensor.
using TensorAxis = std::pair<Value, int64_t>;

/// Loops that get their lengths from the tensors that they run over.
class LoopNest {
public:
  LoopNest(linalg::GenericOp op);
  LoopNest(kernel::MatmulOp op);

  unsigned getNumLoops() const { return operands.back().map.getNumDims(); }
  /// An axis that has the length of `loop`: a static one if there is any. The
  /// tensor is null if there is none at all.
  TensorAxis findAxis(unsigned loop) const;
  /// Only inside a kernel.
  std::optional<int64_t> getStaticSize(unsigned loop) const;

private:
  /// The result's comes last.
  SmallVector<IndexedTensor, 4> operands;
};

/// The kernel's argument or `tensor.empty` that has the sizes of `tensor`.
Value findShapeSource(Value tensor);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_LOOPNEST_H
