//===- Mutation.h - In-place operators as values ----------------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_MUTATION_H
#define QDQ_LIB_IMPORT_MUTATION_H

#include "qdq/Dialect/Aten/Aten.h"

namespace mlir::qdq {

/// The operator that returns what `target` does in place; empty if `target`
/// mutates nothing.
std::string getFunctionalTarget(StringRef target);

/// An in-place operator can become a functional one as long as nothing reads
/// the changed memory through an older tensor. This finds such reads.
class AliasTracker {
public:
  /// Notes that the results of `op` may be views of its input.
  void addCall(aten::CallOp op);
  /// Notes that `result` is `target` after a change in place.
  void addMutation(Value target, Value result);
  /// Notes that `inner` goes by the name `outer` once its region ends.
  void addYield(Value inner, Value outer);

  /// The tensor that owns the memory of `tensor`.
  Value getBase(Value tensor) const { return lookup(tensor).base; }
  /// What `tensor` became, if it was changed in place itself.
  Value getCurrent(Value tensor) const;
  /// The change that outdated `tensor` through another view, or null.
  Operation *findMissedMutation(Value tensor) const;

private:
  struct View {
    Value base;
    /// The last change to the base that this view includes.
    Operation *version = nullptr;
  };
  View lookup(Value tensor) const;

  DenseMap<Value, View> views;
  DenseMap<Value, Operation *> baseVersions;
  DenseMap<Value, Value> successors;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_MUTATION_H
