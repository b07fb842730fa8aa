//===- FunctionRetyper.h - Carries new float types forward ------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_FUNCTIONRETYPER_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_FUNCTIONRETYPER_H

#include "qdq/Interfaces/Roles.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::qdq {

/// The functions under `root` that have a body.
SmallVector<FunctionOpInterface> getDefinedFunctions(Operation *root);

/// Changes float types in place, in the order in which a function runs. An op
/// that cannot follow its operands gets them cast back.
class FunctionRetyper {
public:
  FunctionRetyper(FunctionOpInterface function, bool keepsResultTypes)
      : function(function), keepsResultTypes(keepsResultTypes) {}
  virtual ~FunctionRetyper() = default;

  /// Erases nothing, so that an analysis of the IR stays valid.
  void run() { visit(function.getFunctionBody()); }
  void eraseUnusedCasts();

protected:
  /// Casts the inputs of `op` as it wants them. Returns whether `op` has to be
  /// fitted to them even if no type has changed.
  virtual bool castInputs(PrecisionRole op) = 0;
  /// Whether an implicit cast is to hand its operand on as it is.
  virtual bool bypasses(Operation *cast) const { return false; }
  /// Comes after all ops of `region`.
  virtual void leave(AutocastOp region) {}

  Type getFormerType(Value value) const;
  /// Whether the op that gives `value` has been fitted to its inputs.
  bool isRetyped(Value value) const { return formerTypes.contains(value); }
  /// Gives `operand` another element type, by a cast that readers share.
  void cast(OpOperand &operand, Type elementType);

private:
  void setType(Value value, Type type);
  void retype(PrecisionRole op, ArrayRef<Type> operandTypes);
  void visit(PrecisionRole op);
  void visit(Operation *op);
  void visit(Region &region);

  FunctionOpInterface function;
  bool keepsResultTypes;
  DenseMap<Value, Type> formerTypes;
  DenseMap<std::pair<Value, Type>, Value> casts;
  /// Each after its operands.
  std::vector<Operation *> maybeUnused;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_FUNCTIONRETYPER_H
