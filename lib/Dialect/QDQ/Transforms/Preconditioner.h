//===- Preconditioner.h - Equalization and rotation -------------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_PRECONDITIONER_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_PRECONDITIONER_H

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/QDQ/Transforms/Features.h"

namespace mlir::qdq {

/// Changes the basis in which layers multiply, so that rounding costs less. A
/// layer's input `x` becomes `rotate(x / factors)`, and its weight `w` becomes
/// `rotate(w * factors)`, which leaves their product as it was.
class Preconditioner {
public:
  /// The schemes have to be settled.
  Preconditioner(ModuleOp module, MutableArrayRef<Layer> layers);

  /// What the quantizer of `site` is to read: its source, or else f32. It
  /// notes the change in `site`.
  Value transform(const Layer &layer, Site &site);

  /// Once `layer` has its quantizers, builds what has to follow it: the
  /// correction of its bias, or the way back for rows of a transformed table.
  void finish(const Layer &layer);

private:
  struct Basis {
    Features features;
    /// Null for none.
    Value factors, inverses;
    /// Of the factors.
    DeviceAttr device;
    int64_t rotation;
  };

  void addGroup(const FeatureGroup &group);
  Value buildFactors(ImplicitLocOpBuilder &b, const FeatureGroup &group,
                     const Features &features);
  /// The op before which a function's constants are gathered.
  Operation *&getCursor(Operation *inside);
  void hoist(Value constant);
  Value apply(Value value, const Basis &basis, bool isWeight,
              DeviceAttr device);
  Value correctBias(ImplicitLocOpBuilder &b, const Basis &basis);

  OriginAnalysis origins;
  /// A lookup has the basis of the head that shares its table.
  DenseMap<const Layer *, Basis> bases;
  DenseMap<Operation *, Operation *> cursors;
  /// By the value, its factors, its features and the rotation.
  DenseMap<std::tuple<Value, Value, Attribute, int64_t>, Value> transformed;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_PRECONDITIONER_H
