//===- Roles.h - What quantization asks of an op ----------------*- C++ -*-===//

#ifndef QDQ_INTERFACES_ROLES_H
#define QDQ_INTERFACES_ROLES_H

#include "qdq/Builders/AxisOrder.h"
#include "qdq/Builders/Convolution.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Pooling.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/IR/AffineMap.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::qdq {

/// One side of a contraction. `map` takes the loops to the operand's axes, each
/// a loop, or 0 where the operand broadcasts.
struct Factor {
  OpOperand *operand;
  AffineMap map;
};

/// A sum of products over the loops that `resultMap` leaves out.
struct Contraction {
  Factor lhs;
  Factor rhs;
  AffineMap resultMap;
  /// Whether the op multiplies the sum by a number.
  bool isScaled = false;

  bool isSummed(AffineExpr axis) const {
    return isa<AffineDimExpr>(axis) && !resultMap.getResultPosition(axis);
  }
  /// The axis of `factor` along the sum, if it has just one, of static size.
  std::optional<int64_t> getSummedAxis(const Factor &factor) const;
};

struct Convolution {
  OpOperand *input;
  OpOperand *weight;
  /// A size of the result that is null is read off the input or the result.
  ConvolutionShape shape;
  /// How each tensor departs from the order of axes that `shape` states.
  AxisOrder inputOrder = {}, weightOrder = {}, resultOrder = {};
};

struct View {
  /// Of a reshape, which keeps the order of the elements.
  static std::optional<View> ofReshape(Value source, Value result);

  Value source;
  /// For each axis of the source, the axis of the result that has its index and
  /// its size. Nothing where none has.
  SmallVector<std::optional<unsigned>> axes;
};

struct OperandAxis {
  OpOperand *operand;
  int64_t axis;
};

struct Pooling {
  OpOperand *input;
  PoolingShape shape;
};

/// Each operand is null if the op has no such tensor.
struct Operator {
  StringRef name;
  OpOperand *input;
  /// The second operand, which counts as a weight in a product.
  OpOperand *other;
  OpOperand *bias;
  bool isOtherAWeight;
};

/// The scores are `scale` times the products of the rows of these two.
struct Attention {
  Value query, key;
  double scale;
};

using Operands = SmallVector<OpOperand *, 4>;

/// PyTorch's classes of operators under autocast. None casts f64.
enum class AutocastPolicy : uint8_t {
  /// The op takes its inputs as they come.
  None,
  /// They are cast to the autocast dtype.
  Lower,
  /// They are cast to f32.
  Float32,
  /// They are cast to the widest of their types.
  Promote,
};

/// What an op needs to fit itself to new types.
struct Retyping {
  /// Builds right after the op.
  ImplicitLocOpBuilder &b;
  /// The element type that each operand had.
  ArrayRef<Type> formerTypes;
  /// Gives an operand another element type, by a cast that readers share.
  function_ref<void(OpOperand &, Type)> cast;
};

} // namespace mlir::qdq

#include "qdq/Interfaces/Roles.h.inc"

namespace mlir::qdq {

/// Attach the roles to the ops of one dialect.
void registerAtenRoles(DialectRegistry &registry);
void registerLinalgRoles(DialectRegistry &registry);
void registerTosaRoles(DialectRegistry &registry);

/// Attaches the roles to `qdq`, and to the `arith`, `math` and `tensor` ops
/// that stand between those of the others.
void registerCoreRoles(DialectRegistry &registry);

/// Attaches the roles for every dialect that QDQ serves.
void registerRoles(DialectRegistry &registry);

/// Replaces `op`, which hides contractions, by its parts. They keep its `qdq`
/// attributes.
void decomposeComposite(CompositeRole op);

/// Replaces `op` by a `linalg.generic` that sums the products of `factors` in
/// the type of the result, and by the rest of `op`. Returns the generic op.
Operation *rebuildContraction(ContractionRole op,
                              const Contraction &contraction,
                              ArrayRef<IndexedTensor> factors);

/// The sizes of the result of `op`, none of which depends on that result.
Sizes getResultSizes(ImplicitLocOpBuilder &b, Operation *op,
                     const Contraction &contraction);

/// The shape of `conv`, which `op` stated, with every size of its result.
ConvolutionShape completeShape(ImplicitLocOpBuilder &b, Operation *op,
                               const Convolution &conv);

/// Builds what replaces `op` from sums in the order that `ConvolutionShape`
/// states.
Value buildFromOrderedSums(ImplicitLocOpBuilder &b, ConvolutionRole op,
                           const Convolution &conv, Value sums);

} // namespace mlir::qdq

#endif // QDQ_INTERFACES_ROLES_H
