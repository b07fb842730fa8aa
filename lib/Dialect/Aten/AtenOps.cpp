//===- AtenOps.cpp - Building, verifying and reading aten.call ------------===//

#include "qdq/Dialect/Aten/Aten.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qdq::aten;

#include "qdq/Dialect/Aten/AtenDialect.cpp.inc"

#define GET_OP_CLASSES
#include "qdq/Dialect/Aten/AtenOps.cpp.inc"

namespace {
struct AtenInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void AtenDialect::initialize() {
  addInterfaces<AtenInlinerInterface>();
  addOperations<
#define GET_OP_LIST
#include "qdq/Dialect/Aten/AtenOps.cpp.inc"
      >();
}

void CallOp::build(OpBuilder &builder, OperationState &state,
                   TypeRange resultTypes, StringRef target,
                   ArrayRef<NamedArgument> arguments, ValueRange sizes) {
  SmallVector<Value> inputs;
  auto encode = [&](OpFoldResult item) -> Attribute {
    if (!item)
      return TypeAttr::get(builder.getNoneType());
    if (auto literal = dyn_cast<Attribute>(item))
      return literal;
    inputs.push_back(cast<Value>(item));
    return builder.getUnitAttr();
  };
  SmallVector<StringRef> names;
  SmallVector<Attribute> values;
  for (const NamedArgument &argument : arguments) {
    names.push_back(argument.name);
    SmallVector<Attribute> items = llvm::map_to_vector(argument.items, encode);
    values.push_back(argument.isList ? builder.getArrayAttr(items) : items[0]);
  }
  build(builder, state, resultTypes, target, builder.getStrArrayAttr(names),
        builder.getArrayAttr(values), inputs, sizes);
}

Value qdq::aten::buildCall(ImplicitLocOpBuilder &b, StringRef target,
                           ArrayRef<NamedArgument> arguments,
                           ArrayRef<OpFoldResult> sizes, Type elementType) {
  auto [shape, dynamicSizes] = decomposeMixedValues(sizes);
  Type type = RankedTensorType::get(shape, elementType);
  return CallOp::create(b, type, target, arguments, dynamicSizes).getResult(0);
}

static size_t countOperands(Attribute value) {
  if (auto list = dyn_cast<ArrayAttr>(value))
    return llvm::count_if(list, llvm::IsaPred<UnitAttr>);
  return isa<UnitAttr>(value);
}

LogicalResult CallOp::verify() {
  // (C1)
  if (getNames().size() != getValues().size())
    return emitOpError() << "has " << getNames().size() << " names for "
                         << getValues().size() << " arguments";
  llvm::StringSet<> seen;
  for (StringRef name : getNames().getAsValueRange<StringAttr>())
    if (!seen.insert(name).second)
      return emitOpError() << "has two arguments named '" << name << "'";
  size_t numOperands =
      llvm::sum_of(llvm::map_range(getValues(), countOperands), size_t{0});
  if (numOperands != getInputs().size())
    return emitOpError() << "has arguments for " << numOperands
                         << " operands, but " << getInputs().size()
                         << " operands";
  // (C2)
  size_t numDynamic = 0;
  for (Type type : getResultTypes())
    numDynamic += cast<RankedTensorType>(type).getNumDynamicDims();
  if (numDynamic != getSizes().size())
    return emitOpError() << "needs one size per dynamic dimension, "
                         << numDynamic << ", but has " << getSizes().size();
  return success();
}

/// Whether two equal calls may give different results.
static bool isRandom(CallOp op) {
  static const llvm::StringSet<> samplers = {
      "bernoulli",   "binomial",     "cauchy",
      "exponential", "geometric",    "log_normal",
      "multinomial", "normal",       "normal_functional",
      "poisson",     "rand",         "rand_like",
      "randint",     "randint_like", "randn",
      "randn_like",  "random",       "randperm",
      "rrelu",       "uniform"};
  StringRef name = op.getBaseName();
  return samplers.contains(name) ||
         (name.contains("dropout") && op.getBool("train").value_or(true)) ||
         op.getFloat("dropout_p").value_or(0) != 0;
}

void CallOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  // Nothing is known of operators from other namespaces.
  if (isRandom(*this) || getTarget().contains("::"))
    effects.emplace_back(MemoryEffects::Write::get());
}

SmallVector<NamedArgument> CallOp::getArguments() {
  auto input = getInputs().begin();
  auto decode = [&](Attribute item) -> OpFoldResult {
    if (isa<UnitAttr>(item))
      return *input++;
    auto type = dyn_cast<TypeAttr>(item);
    return type && isa<NoneType>(type.getValue()) ? OpFoldResult() : item;
  };
  SmallVector<NamedArgument> arguments;
  for (auto [name, value] :
       llvm::zip_equal(getNames().getAsValueRange<StringAttr>(), getValues())) {
    if (auto list = dyn_cast<ArrayAttr>(value))
      arguments.emplace_back(name, llvm::map_to_vector(list, decode));
    else
      arguments.emplace_back(name, decode(value));
  }
  return arguments;
}

OpFoldResult CallOp::getArgument(StringRef name) {
  for (const NamedArgument &argument : getArguments())
    if (argument.name == name)
      return argument.getSingle();
  return {};
}

SmallVector<OpFoldResult> CallOp::getList(StringRef name) {
  for (const NamedArgument &argument : getArguments())
    if (argument.name == name && (argument.isList || argument.items[0]))
      return argument.items;
  return {};
}

OpOperand *CallOp::getTensorOperand(StringRef name) {
  size_t position = 0;
  for (auto [candidate, value] :
       llvm::zip_equal(getNames().getAsValueRange<StringAttr>(), getValues())) {
    if (candidate == name && isa<UnitAttr>(value) &&
        isa<RankedTensorType>(getInputs()[position].getType()))
      return &getInputsMutable()[position];
    position += countOperands(value);
  }
  return nullptr;
}

TypedValue<RankedTensorType> CallOp::getTensor(StringRef name) {
  OpOperand *operand = getTensorOperand(name);
  return operand ? cast<TypedValue<RankedTensorType>>(operand->get()) : nullptr;
}

StringRef CallOp::getArgumentName(OpOperand &operand) {
  size_t end = 0;
  for (auto [name, value] :
       llvm::zip_equal(getNames().getAsValueRange<StringAttr>(), getValues())) {
    end += countOperands(value);
    if (operand.getOperandNumber() < end)
      return name;
  }
  return "";
}

template <typename AttrTy>
static AttrTy getLiteral(CallOp op, StringRef name) {
  return dyn_cast_if_present<AttrTy>(
      dyn_cast_if_present<Attribute>(op.getArgument(name)));
}

std::optional<int64_t> CallOp::getInt(StringRef name) {
  auto literal = getLiteral<IntegerAttr>(*this, name);
  if (!literal || isa<BoolAttr>(literal))
    return std::nullopt;
  return literal.getValue().trySExtValue();
}

std::optional<double> CallOp::getFloat(StringRef name) {
  if (auto literal = getLiteral<FloatAttr>(*this, name))
    return literal.getValueAsDouble();
  return getInt(name);
}

std::optional<bool> CallOp::getBool(StringRef name) {
  if (auto literal = getLiteral<BoolAttr>(*this, name))
    return literal.getValue();
  return std::nullopt;
}

SmallVector<OpFoldResult> CallOp::getResultSizes(unsigned index) {
  size_t first = 0;
  for (Type type : TypeRange(getResultTypes()).take_front(index))
    first += cast<RankedTensorType>(type).getNumDynamicDims();
  auto type = cast<RankedTensorType>(getResult(index).getType());
  return getMixedValues(type.getShape(),
                        getSizes().slice(first, type.getNumDynamicDims()),
                        getContext());
}
