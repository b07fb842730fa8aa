//===- Lowering.cpp - What all operator lowerings share -------------------===//

#include "Lowering.h"
#include "Loops.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

void LoweringTable::add(StringRef targets, const LoweringFn &lowering) {
  add(targets, JointLoweringFn([=](Lowering &first) {
        Results results;
        for (unsigned index : llvm::seq(first.op.getNumResults())) {
          Lowering l = first.getResult(index);
          results.push_back(lowering(l));
        }
        return results;
      }));
}

void LoweringTable::add(StringRef targets, const JointLoweringFn &lowering) {
  for (StringRef target : llvm::split(targets, ' '))
    lowerings[target] = lowering;
}

const JointLoweringFn *LoweringTable::find(StringRef target) const {
  auto found = lowerings.find(target);
  return found == lowerings.end() ? nullptr : &found->second;
}

Lowering::Lowering(ImplicitLocOpBuilder &b, CallOp op, unsigned resultIndex)
    : b(b), op(op), resultIndex(resultIndex),
      sizes(op.getResultSizes(resultIndex)),
      type(getTensorType(op.getResult(resultIndex)).getElementType()) {}

Type aten::getWideType(Type type) {
  Builder b(type.getContext());
  if (type.isInteger(1))
    return b.getI32Type();
  return type.isF16() || type.isBF16() ? b.getF32Type() : type;
}

Type Lowering::getComputeType() const { return getWideType(type); }

OpFoldResult Lowering::getOr(StringRef name, double byDefault) {
  OpFoldResult argument = op.getArgument(name);
  return argument ? argument : b.getF64FloatAttr(byDefault);
}

StringRef Lowering::getString(StringRef name, StringRef byDefault) {
  auto text = dyn_cast_if_present<StringAttr>(
      dyn_cast_if_present<Attribute>(op.getArgument(name)));
  return text ? text.getValue() : byDefault;
}

SmallVector<Scalar> Lowering::getIndices(StringRef name) {
  SmallVector<Scalar> numbers;
  for (OpFoldResult item : op.getList(name)) {
    Value number = buildScalar(item, b.getIndexType());
    if (!number)
      return {};
    numbers.push_back(wrap(number));
  }
  return numbers;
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

std::optional<SmallVector<int64_t>> Lowering::getAxes(StringRef name,
                                                      int64_t rank) {
  SmallVector<int64_t> axes;
  for (OpFoldResult item : op.getList(name)) {
    std::optional<int64_t> axis = getAxis(item, std::max<int64_t>(rank, 1));
    if (!axis)
      return std::nullopt;
    axes.push_back(*axis);
  }
  return axes.empty() || rank == 0 ? llvm::to_vector(llvm::seq(rank)) : axes;
}

TypedValue<RankedTensorType> Lowering::getWithAxis(StringRef name) {
  auto tensor = op.getTensor(name);
  if (!tensor || tensor.getType().getRank() > 0)
    return tensor;
  return cast<TypedValue<RankedTensorType>>(
      buildReshape(b, tensor, {b.getIndexAttr(1)}));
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

Value Lowering::broadcast(Value tensor, ArrayRef<OpFoldResult> to) {
  Sizes own = getSizes(b, tensor);
  auto first = static_cast<int64_t>(to.size() - own.size());
  SmallVector<Value> strides;
  for (auto [size, wanted] : llvm::zip_equal(own, to.drop_front(first))) {
    if (isSameSize(size, wanted)) {
      strides.push_back(index(1));
      continue;
    }
    Scalar repeats = index(size).equals(1);
    require(repeats | index(size).equals(index(wanted)),
            "the sizes of the operands of " + op.getBaseName() +
                " do not broadcast");
    strides.push_back(repeats.select(index(0), 1));
  }
  return buildIndexed(b, to, {}, [&](ValueRange) {
    SmallVector<Value> at;
    for (auto [axis, stride] : llvm::enumerate(strides))
      at.push_back(position(first + static_cast<int64_t>(axis)) * wrap(stride));
    return read(tensor, at);
  });
}

Value Lowering::conform(Value tensor) {
  return buildReshape(b, castTensor(b, tensor, type), sizes);
}

SmallVector<Value> Lowering::positions(int64_t count) {
  return llvm::map_to_vector(
      llvm::seq(count), [&](int64_t loop) { return buildPosition(b, loop); });
}

void Lowering::require(Value holds, const Twine &fault) {
  cf::AssertOp::create(b, holds, (fault + describeModule(op)).str());
}

Scalar Lowering::checkIndex(Value element, Value size, const Twine &fault,
                            bool wraps) {
  Value index = buildCast(b, element, b.getIndexType());
  if (wraps)
    index = wrapNegative(b, index, size);
  require(isInRange(b, index, size), fault);
  return wrap(index);
}

Scalar Lowering::read(Value tensor, ValueRange at) {
  return wrap(tensor::ExtractOp::create(b, tensor, at));
}

Scalar Lowering::readChecked(Value tensor, ValueRange at) {
  for (auto [axis, index] : llvm::enumerate(at))
    checkIndex(index, size(tensor, static_cast<int64_t>(axis)),
               "an index of " + op.getBaseName() + " is out of range");
  return read(tensor, at);
}

bool aten::holdsIndices(Value tensor) {
  auto type = tensor ? dyn_cast<RankedTensorType>(tensor.getType()) : nullptr;
  return type && (type.getElementType().isInteger(64) ||
                  type.getElementType().isInteger(32));
}

Value aten::wrapNegative(ImplicitLocOpBuilder &b, Value index, Value size) {
  Value isNegative = b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::slt,
                                                   index, buildIndex(b, 0));
  return b.createOrFold<arith::SelectOp>(
      isNegative, b.createOrFold<arith::AddIOp>(index, size), index);
}
