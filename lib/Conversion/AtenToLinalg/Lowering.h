//===- Lowering.h - The table of operator lowerings -------------*- C++ -*-===//

#ifndef QDQ_LIB_CONVERSION_ATENTOLINALG_LOWERING_H
#define QDQ_LIB_CONVERSION_ATENTOLINALG_LOWERING_H

#include "qdq/Dialect/Aten/Aten.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::qdq::aten {

/// One result of a call that is being lowered.
struct Lowering {
  Lowering(ImplicitLocOpBuilder &b, CallOp op, unsigned resultIndex);

  int64_t getRank() const { return static_cast<int64_t>(sizes.size()); }

  /// `type`, but f32 for the 16-bit floats, in which PyTorch does not compute.
  Type getComputeType() const;

  /// A literal or a scalar value as a `type`; null if it is no number.
  Value buildScalar(OpFoldResult item, Type type);

  /// An axis of a tensor of `rank`, which may count from the end.
  static std::optional<int64_t> getAxis(OpFoldResult item, int64_t rank);
  std::optional<int64_t> getAxis(StringRef name, int64_t rank,
                                 std::optional<int64_t> byDefault = {});

  /// Builds the result from arguments that are tensors or scalars. They are
  /// broadcast and cast to `computeType`; a null type leaves tensors as they
  /// are. Null if an argument is missing.
  Value buildPointwise(ArrayRef<OpFoldResult> arguments, Type computeType,
                       ElementFn element);
  Value buildPointwise(std::initializer_list<StringRef> names, Type computeType,
                       ElementFn element);

  ImplicitLocOpBuilder &b;
  CallOp op;
  unsigned resultIndex;
  /// Of the result.
  Sizes sizes;
  Type type;
};

/// Builds the result, or gives null for a form that is left to PyTorch.
using LoweringFn = std::function<Value(Lowering &)>;

class LoweringTable {
public:
  /// `targets` are separated by spaces.
  void add(StringRef targets, const LoweringFn &lowering);
  const LoweringFn *find(StringRef target) const;

private:
  llvm::StringMap<LoweringFn> lowerings;
};

void addCreationLowerings(LoweringTable &table);
void addIndexingLowerings(LoweringTable &table);
void addPointwiseLowerings(LoweringTable &table);
void addReductionLowerings(LoweringTable &table);
void addViewLowerings(LoweringTable &table);

/// Replaces each op by a call of a declaration that the runtime hands to
/// PyTorch.
void replaceWithFallbacks(ArrayRef<CallOp> ops);

/// The integer or the float form of an op, by the type of `x`.
template <typename IntOp, typename FloatOp>
Value buildArith(ImplicitLocOpBuilder &b, Value x, Value y) {
  if (isa<FloatType>(x.getType()))
    return FloatOp::create(b, x, y);
  return IntOp::create(b, x, y);
}

inline constexpr auto add = buildArith<arith::AddIOp, arith::AddFOp>;
inline constexpr auto sub = buildArith<arith::SubIOp, arith::SubFOp>;
inline constexpr auto mul = buildArith<arith::MulIOp, arith::MulFOp>;
inline constexpr auto maximum = buildArith<arith::MaxSIOp, arith::MaximumFOp>;
inline constexpr auto minimum = buildArith<arith::MinSIOp, arith::MinimumFOp>;

/// A constant of the type of `like`.
inline Value number(ImplicitLocOpBuilder &b, Value like, double value) {
  return buildNumber(b, like.getType(), value);
}

/// Python's rule for an index: a negative one counts from the end.
Value wrapNegative(ImplicitLocOpBuilder &b, Value index, Value size);

} // namespace mlir::qdq::aten

#endif // QDQ_LIB_CONVERSION_ATENTOLINALG_LOWERING_H
