//===- QDQDialect.cpp - The dialect and its attributes on other ops -------===//

#include "QDQBytecode.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

#include "qdq/Dialect/QDQ/IR/FormatInterface.cpp.inc"
#include "qdq/Dialect/QDQ/IR/QDQDialect.cpp.inc"
#include "qdq/Dialect/QDQ/IR/QDQEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "qdq/Dialect/QDQ/IR/QDQAttrs.cpp.inc"

namespace {
struct QDQInlinerInterface : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void QDQDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "qdq/Dialect/QDQ/IR/QDQAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "qdq/Dialect/QDQ/IR/QDQOps.cpp.inc"
      >();
  addInterfaces<QDQBytecodeInterface, QDQInlinerInterface>();
}

static bool mapsToStrings(Attribute attribute) {
  auto entries = dyn_cast<DictionaryAttr>(attribute);
  return entries && llvm::all_of(entries, [](NamedAttribute entry) {
           auto items = dyn_cast<ArrayAttr>(entry.getValue());
           return items && llvm::all_of(items, llvm::IsaPred<StringAttr>);
         });
}

static bool isLabel(Attribute attribute) {
  auto entries = dyn_cast<DictionaryAttr>(attribute);
  return entries && entries.getAs<StringAttr>("name") &&
         llvm::all_of(entries, [](NamedAttribute entry) {
           auto number = dyn_cast<IntegerAttr>(entry.getValue());
           return number ? number.getType().isSignlessInteger(64)
                         : isa<StringAttr>(entry.getValue());
         });
}

/// The op itself is not verified yet.
static bool fitsInput(Attribute attribute, Operation *op) {
  auto smoothing = dyn_cast<SmoothingAttr>(attribute);
  auto type = op->getNumOperands() > 0
                  ? dyn_cast<RankedTensorType>(op->getOperand(0).getType())
                  : nullptr;
  return smoothing && type && smoothing.getAxis() < type.getRank() &&
         !type.isDynamicDim(smoothing.getAxis());
}

/// Verifies `attribute` if `allowed` has its name; `place` is for the error.
static LogicalResult verifyAttribute(Operation *op, NamedAttribute attribute,
                                     ArrayRef<StringRef> allowed,
                                     StringRef place) {
  StringRef name = attribute.getName();
  if (!llvm::is_contained(allowed, name))
    return op->emitError() << "'" << name << "' is not an attribute of "
                           << place;

  auto expect = [&](bool isMet, StringRef kind) -> LogicalResult {
    if (isMet)
      return success();
    return op->emitError() << "'" << name << "' must be " << kind << ", but is "
                           << attribute.getValue();
  };
  if (name == kDeviceAttrName)
    return expect(isa<DeviceAttr>(attribute.getValue()), "a #qdq.device");
  if (name == kStateAttrName)
    return expect(isa<StateAttr>(attribute.getValue()), "a #qdq.state");
  if (name == kVariantOfAttrName)
    return expect(isa<FlatSymbolRefAttr>(attribute.getValue()), "a symbol");
  if (name == kAutocastAttrName) {
    auto dtype = dyn_cast<TypeAttr>(attribute.getValue());
    return expect(dtype && isa<BFloat16Type, Float16Type>(dtype.getValue()),
                  "bf16 or f16");
  }
  if (name == kClassesAttrName)
    return expect(mapsToStrings(attribute.getValue()),
                  "a dictionary of arrays of strings");
  if (name == kClippingAttrName)
    return expect(isa<ClippingAttr>(attribute.getValue()), "a #qdq.clipping");
  if (name == kChoiceAttrName)
    return expect(isa<ChoiceAttr>(attribute.getValue()), "a #qdq.choice");
  if (name == kSmoothingAttrName)
    return expect(fitsInput(attribute.getValue(), op),
                  "a #qdq.smoothing along an axis of static size");
  if (name == kLayerAttrName)
    return expect(isLabel(attribute.getValue()),
                  "a dictionary of strings and i64 with a 'name'");
  if (name == kImplicitCastAttrName || name == kGPTQAttrName)
    return expect(isa<UnitAttr>(attribute.getValue()), "a unit attribute");
  return expect(isa<StringAttr>(attribute.getValue()), "a string");
}

static bool castsFloats(Operation *op) {
  return op->getNumOperands() == 1 && op->getNumResults() == 1 &&
         getFloatType(op->getOperand(0)) && getFloatType(op->getResult(0));
}

LogicalResult QDQDialect::verifyOperationAttribute(Operation *op,
                                                   NamedAttribute attribute) {
  if (isa<ModuleOp>(op))
    return verifyAttribute(op, attribute,
                           {kWeightsAttrName, kCallSpecAttrName,
                            kClassesAttrName, kRecipeAttrName},
                           "a module");
  if (isa<FunctionOpInterface>(op))
    return verifyAttribute(
        op, attribute,
        {kVariantOfAttrName, kFallbackAttrName, kAutocastAttrName},
        "a function");
  if (attribute.getName() == kImplicitCastAttrName && !castsFloats(op))
    return op->emitError() << "'" << kImplicitCastAttrName
                           << "' needs an op from one float tensor to another";
  SmallVector<StringRef> allowed = {
      kDeviceAttrName, kModuleAttrName,  kImplicitCastAttrName,
      kCallAttrName,   kSkippedAttrName, kLayerAttrName,
      kChoiceAttrName, kMethodsAttrName, kFoldedAttrName};
  if (isa<ObserveOp>(op))
    allowed.push_back(kClippingAttrName);
  if (isa<FakeQuantOp>(op))
    allowed.append({kSmoothingAttrName, kGPTQAttrName});
  return verifyAttribute(op, attribute, allowed, "an op");
}

static bool fitsState(StateAttr state, Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  // (C1)
  if (!tensor || state.getAxis() == 0 || state.getAxis() >= tensor.getRank())
    return false;
  // (C2)
  return llvm::all_of(
      llvm::seq<int64_t>(1, tensor.getRank()), [&](int64_t axis) {
        return axis == state.getAxis() || !tensor.isDynamicDim(axis);
      });
}

/// For an argument or a result of `type`, which may have these `roles`.
static LogicalResult verifyPartInGeneration(Operation *op,
                                            NamedAttribute attribute, Type type,
                                            ArrayRef<StringRef> roles) {
  if (auto state = dyn_cast<StateAttr>(attribute.getValue());
      state && !fitsState(state, type))
    return op->emitError() << "the state '" << state.getName()
                           << "' cannot grow along axis " << state.getAxis()
                           << " of " << type << ", since only that and the "
                           << "first, another one, may be dynamic";
  if (attribute.getName() == kRoleAttrName &&
      !llvm::is_contained(roles, cast<StringAttr>(attribute.getValue())))
    return op->emitError() << "'" << kRoleAttrName << "' must be one of "
                           << roles << " here, but is " << attribute.getValue();
  return success();
}

LogicalResult QDQDialect::verifyRegionArgAttribute(Operation *op, unsigned,
                                                   unsigned number,
                                                   NamedAttribute attribute) {
  if (failed(verifyAttribute(op, attribute,
                             {kDeviceAttrName, kWeightAttrName, kNameAttrName,
                              kStateAttrName, kRoleAttrName},
                             "an argument")))
    return failure();
  return verifyPartInGeneration(
      op, attribute, cast<FunctionOpInterface>(op).getArgumentTypes()[number],
      {"tokens", "positions", "mask", "context"});
}

LogicalResult QDQDialect::verifyRegionResultAttribute(
    Operation *op, unsigned, unsigned number, NamedAttribute attribute) {
  if (failed(verifyAttribute(op, attribute,
                             {kDeviceAttrName, kStateAttrName, kRoleAttrName},
                             "a result")))
    return failure();
  return verifyPartInGeneration(
      op, attribute, cast<FunctionOpInterface>(op).getResultTypes()[number],
      {"logits"});
}

DeviceAttr qdq::getDeclaredDevice(Value value) {
  if (auto transfer = value.getDefiningOp<TransferOp>())
    return transfer.getTarget();
  if (Operation *op = value.getDefiningOp())
    return op->getAttrOfType<DeviceAttr>(kDeviceAttrName);
  auto argument = cast<BlockArgument>(value);
  auto function =
      dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  if (!function || !argument.getOwner()->isEntryBlock())
    return nullptr;
  return function.getArgAttrOfType<DeviceAttr>(argument.getArgNumber(),
                                               kDeviceAttrName);
}

FloatType qdq::getFloatType(Value value) {
  auto tensor = dyn_cast<TensorType>(value.getType());
  return tensor ? dyn_cast<FloatType>(tensor.getElementType()) : nullptr;
}

bool qdq::isImplicitCast(Operation *op) {
  return op && op->getDiscardableAttr(kImplicitCastAttrName);
}

Value qdq::skipMoves(Value value) {
  while (value.getDefiningOp<TransferOp>() ||
         isImplicitCast(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

StringRef qdq::getModulePath(Location loc) {
  auto name = loc->findInstanceOf<NameLoc>();
  return name ? name.getName().getValue() : StringRef();
}

StringRef qdq::getModulePath(Operation *op) {
  if (auto path = op->getAttrOfType<StringAttr>(kModuleAttrName))
    return path;
  return getModulePath(op->getLoc());
}

std::string qdq::describeModule(Operation *op) {
  StringRef path = getModulePath(op);
  return path.empty() ? "" : (" in module '" + path + "'").str();
}
