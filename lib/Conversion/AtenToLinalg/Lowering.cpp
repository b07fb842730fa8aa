//===- Lowering.cpp - What all operator lowerings share -------------------===//

#include "Lowering.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

void LoweringTable::add(StringRef targets, const LoweringFn &lowering) {
  for (StringRef target : llvm::split(targets, ' '))
    lowerings[target] = lowering;
}

const LoweringFn *LoweringTable::find(StringRef target) const {
  auto found = lowerings.find(target);
  return found == lowerings.end() ? nullptr : &found->second;
}

Lowering::Lowering(ImplicitLocOpBuilder &b, CallOp op, unsigned resultIndex)
    : b(b), op(op), resultIndex(resultIndex),
      sizes(op.getResultSizes(resultIndex)),
      type(getTensorType(op.getResult(resultIndex)).getElementType()) {}

Type Lowering::getComputeType() const {
  return type.isF16() || type.isBF16() ? b.getF32Type() : type;
}

Value Lowering::buildScalar(OpFoldResult item, Type scalarType) {
  auto value = dyn_cast_if_present<Value>(item);
  auto literal = dyn_cast_if_present<Attribute>(item);
  if (isa_and_present<IntegerAttr, FloatAttr>(literal))
    value = arith::ConstantOp::create(b, cast<TypedAttr>(literal));
  if (!value || isa<TensorType>(value.getType()))
    return nullptr;
  return buildCast(b, value, scalarType);
}

std::optional<int64_t> Lowering::getAxis(OpFoldResult item, int64_t rank) {
  std::optional<int64_t> axis = item ? getConstantIntValue(item) : std::nullopt;
  if (!axis || *axis < -rank || *axis >= rank)
    return std::nullopt;
  return *axis < 0 ? *axis + rank : *axis;
}

std::optional<int64_t> Lowering::getAxis(StringRef name, int64_t rank,
                                         std::optional<int64_t> byDefault) {
  OpFoldResult item = op.getArgument(name);
  return getAxis(!item && byDefault ? b.getIndexAttr(*byDefault) : item, rank);
}

Value Lowering::buildPointwise(ArrayRef<OpFoldResult> arguments,
                               Type computeType, ElementFn element) {
  // The scalars, with a null in the place of each tensor.
  SmallVector<Value> scalars, tensors;
  for (OpFoldResult argument : arguments) {
    auto value = dyn_cast_if_present<Value>(argument);
    if (value && isa<TensorType>(value.getType())) {
      if (getTensorType(value).getRank() > getRank())
        return nullptr;
      tensors.push_back(value);
      scalars.push_back(nullptr);
    } else if (!scalars.emplace_back(
                   buildScalar(argument, computeType ? computeType : type))) {
      return nullptr;
    }
  }
  return buildElementwise(b, sizes, tensors, [&](ValueRange elements) {
    auto next = elements.begin();
    SmallVector<Value> values = scalars;
    for (Value &value : values)
      if (!value)
        value = computeType ? buildCast(b, *next++, computeType) : *next++;
    return buildCast(b, element(values), type);
  });
}

Value Lowering::buildPointwise(std::initializer_list<StringRef> names,
                               Type computeType, ElementFn element) {
  SmallVector<OpFoldResult> arguments;
  for (StringRef name : names)
    arguments.push_back(op.getArgument(name));
  return buildPointwise(arguments, computeType, element);
}

Value aten::wrapNegative(ImplicitLocOpBuilder &b, Value index, Value size) {
  Value isNegative = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                                   index, buildIndex(b, 0));
  return b.createOrFold<arith::SelectOp>(
      isNegative, b.createOrFold<arith::AddIOp>(index, size), index);
}
