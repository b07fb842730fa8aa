//===- Lowering.h - The table of operator lowerings -------------*- C++ -*-===//

#ifndef QDQ_LIB_CONVERSION_ATENTOLINALG_LOWERING_H
#define QDQ_LIB_CONVERSION_ATENTOLINALG_LOWERING_H

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/Aten/Aten.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::qdq::aten {

/// One result of a call that is being lowered.
struct Lowering {
  Lowering(ImplicitLocOpBuilder &b, CallOp op, unsigned resultIndex);

  int64_t getRank() const { return static_cast<int64_t>(sizes.size()); }

  /// `type`, but f32 for the 16-bit floats, in which PyTorch does not compute,
  /// and i32 for truth values.
  Type getComputeType() const;

  /// An argument, or `byDefault` if it is absent.
  OpFoldResult getOr(StringRef name, double byDefault);
  StringRef getString(StringRef name, StringRef byDefault = "");
  /// The numbers of a list; empty if it holds anything else.
  SmallVector<Scalar> getIndices(StringRef name);

  /// A literal or a scalar value as a `type`; null if it is no number.
  Value buildScalar(OpFoldResult item, Type type);

  /// An axis of a tensor of `rank`, which may count from the end.
  static std::optional<int64_t> getAxis(OpFoldResult item, int64_t rank);
  std::optional<int64_t> getAxis(StringRef name, int64_t rank,
                                 std::optional<int64_t> byDefault = {});
  /// The axes in a list, or all of them if it is empty.
  std::optional<SmallVector<int64_t>> getAxes(StringRef name, int64_t rank);

  /// The argument as a tensor of at least one axis: PyTorch lets `dim` name
  /// the axis that a 0-d tensor lacks.
  TypedValue<RankedTensorType> getWithAxis(StringRef name);

  /// Builds the result from arguments that are tensors or scalars. They are
  /// broadcast and cast to `computeType`; a null type leaves tensors as they
  /// are. Null if an argument is missing.
  Value buildPointwise(ArrayRef<OpFoldResult> arguments, Type computeType,
                       ElementFn element);
  Value buildPointwise(std::initializer_list<StringRef> names, Type computeType,
                       ElementFn element);

  /// Builds the result by the lowering of another operator.
  Value delegate(StringRef target, ArrayRef<NamedArgument> arguments);
  /// Repeats `tensor` to `to`, also along a dynamic axis that turns out to
  /// be 1. For the operators whose sizes an export does not check.
  Value broadcast(Value tensor, ArrayRef<OpFoldResult> to);
  /// Casts and reshapes `tensor` to the stated result.
  Value conform(Value tensor);
  /// The same call's result `index`.
  Lowering getResult(unsigned index) { return {b, op, index}; }

  /// Terms for formulas.
  Scalar wrap(Value value) { return {b, value}; }
  Scalar convert(Value value, Type to) { return {b, buildCast(b, value, to)}; }
  Scalar index(int64_t number) { return {b, buildIndex(b, number)}; }
  Scalar index(OpFoldResult number) { return {b, buildIndex(b, number)}; }
  Scalar size(Value tensor, int64_t axis) {
    return index(getSize(b, tensor, axis));
  }
  Scalar position(int64_t loop) { return {b, buildPosition(b, loop)}; }
  /// The positions along the first `count` loops.
  SmallVector<Value> positions(int64_t count);

  /// Stops the run with `fault` unless the condition holds.
  void require(Value holds, const Twine &fault);
  /// Converts an index, and stops the run if it is out of range. If it `wraps`,
  /// a negative one counts from the end.
  Scalar checkIndex(Value element, Value size, const Twine &fault,
                    bool wraps = false);
  /// An element at a position that is in range by construction.
  Scalar read(Value tensor, ValueRange at);
  /// An element at a position that is only in range if the arguments are valid.
  Scalar readChecked(Value tensor, ValueRange at);

  ImplicitLocOpBuilder &b;
  CallOp op;
  unsigned resultIndex;
  /// Of the result.
  Sizes sizes;
  Type type;
};

/// Builds the result, or gives null for a form that is left to PyTorch.
using LoweringFn = std::function<Value(Lowering &)>;

/// Builds all results at once, from the `Lowering` of the first. Those that
/// nothing reads may be null or left off.
using Results = SmallVector<Value, 2>;
using JointLoweringFn = std::function<Results(Lowering &)>;

class LoweringTable {
public:
  /// `targets` are separated by spaces.
  void add(StringRef targets, const LoweringFn &lowering);
  void add(StringRef targets, const JointLoweringFn &lowering);
  const JointLoweringFn *find(StringRef target) const;

private:
  llvm::StringMap<JointLoweringFn> lowerings;
};

void addAggregateLowerings(LoweringTable &table);
void addCreationLowerings(LoweringTable &table);
void addDistanceLowerings(LoweringTable &table);
void addDivisionLowerings(LoweringTable &table);
void addFunctionLowerings(LoweringTable &table);
void addIndexingLowerings(LoweringTable &table);
void addMomentLowerings(LoweringTable &table);
void addPointwiseLowerings(LoweringTable &table);
void addRearrangementLowerings(LoweringTable &table);
void addReductionLowerings(LoweringTable &table);
void addResamplingLowerings(LoweringTable &table);
void addScanLowerings(LoweringTable &table);
void addScatterLowerings(LoweringTable &table);
void addSortingLowerings(LoweringTable &table);
void addViewLowerings(LoweringTable &table);
void addWindowLowerings(LoweringTable &table);

/// Whether `arith` has the types of `op`; it has no unsigned ones. The elements
/// of a tensor also need a width, which `index` lacks.
bool hasSignlessTypes(CallOp op);

/// Replaces a call on uint8 tensors by the same call on wider ones, if `lower`
/// replaces that.
LogicalResult lowerOnWiderIntegers(CallOp op,
                                   function_ref<LogicalResult(CallOp)> lower);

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

/// What 16-bit floats and truth values are computed in; otherwise `type`.
Type getWideType(Type type);

/// Whether `tensor` is one of i32 or i64.
bool holdsIndices(Value tensor);

/// Python's rule for an index: a negative one counts from the end.
Value wrapNegative(ImplicitLocOpBuilder &b, Value index, Value size);

} // namespace mlir::qdq::aten

#endif // QDQ_LIB_CONVERSION_ATENTOLINALG_LOWERING_H
