//===- Convention.h - How a function meets its caller -----------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_HOST_CONVENTION_H
#define QDQ_LIB_CODEGEN_HOST_CONVENTION_H

#include "qdq/Codegen/Emit/Index.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq::host {

/// Where a function's buffers and sizes come from, once it has no tensors.
class Convention {
public:
  virtual ~Convention() = default;

  virtual Value getInput(ImplicitLocOpBuilder &b, BlockArgument tensor) = 0;
  virtual Value getInputSize(ImplicitLocOpBuilder &b, BlockArgument tensor,
                             int64_t axis) = 0;
  /// Where a result has to end up.
  virtual Value getOutput(ImplicitLocOpBuilder &b, OpOperand &result) = 0;
  /// Whether a kernel may write there, since nothing reads what it holds.
  virtual bool isOutputFree(OpOperand &result) const = 0;
  virtual Value getArena(ImplicitLocOpBuilder &b, Index bytes,
                         DeviceAttr gpu) = 0;
};

/// An entry asks the runtime for everything.
std::unique_ptr<Convention> createEntryConvention();

/// The body of a loop or a branch takes what a kernel does: each scalar, and
/// each tensor's buffer and dynamic sizes. This appends those arguments.
/// `number` tells its arena from those of other bodies.
std::unique_ptr<Convention> createBodyConvention(func::FuncOp body,
                                                 int64_t number);

} // namespace mlir::qdq::host

#endif // QDQ_LIB_CODEGEN_HOST_CONVENTION_H
