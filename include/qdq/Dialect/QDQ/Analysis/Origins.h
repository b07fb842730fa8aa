//===- Origins.h - Which values are weights, and where ----------*- C++ -*-===//

#ifndef QDQ_DIALECT_QDQ_ANALYSIS_ORIGINS_H
#define QDQ_DIALECT_QDQ_ANALYSIS_ORIGINS_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// What a value inherits from the values that it is computed from.
struct Origin {
  /// It depends only on globals, constants and `qdq.weight` arguments.
  bool isWeight = false;
  /// It depends on no argument either, so it is known when compiling.
  bool isConstant = false;
  /// The name of a weight that it depends on, or null.
  StringAttr weightName;
  /// Null where nothing is placed, or `qdq-place` has yet to decide.
  DeviceAttr device;
};

/// Finds the origin of every value in one forward walk. Only the device
/// is followed through calls and into the arguments of regions.
class OriginAnalysis {
public:
  explicit OriginAnalysis(Operation *root);

  Origin lookup(Value value) const { return origins.lookup(value); }

private:
  Origin inherit(Operation *op) const;

  DenseMap<Value, Origin> origins;
};

} // namespace mlir::qdq

#endif // QDQ_DIALECT_QDQ_ANALYSIS_ORIGINS_H
