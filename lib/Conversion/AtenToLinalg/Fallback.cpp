//===- Fallback.cpp - Operators that are left to PyTorch ------------------===//

#include "Lowering.h"
#include "qdq/Builders/DTypes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;
namespace json = llvm::json;

static json::Value tagged(StringRef kind, json::Value value) {
  return json::Object{{"kind", kind.str()}, {"value", std::move(value)}};
}

static json::Value describeLiteral(StringRef name, Attribute literal) {
  return TypeSwitch<Attribute, json::Value>(literal)
      .Case([](BoolAttr truth) { return tagged("bool", truth.getValue()); })
      .Case([](IntegerAttr whole) {
        return tagged("int", whole.getValue().getSExtValue());
      })
      .Case([](FloatAttr real) {
        // As text, since JSON has no infinity.
        return tagged("float",
                      llvm::formatv("{0:e17}", real.getValueAsDouble()).str());
      })
      .Case([&](StringAttr text) {
        bool isEnum = name == "layout" || name == "memory_format";
        return tagged(isEnum ? "enum" : "string", json::fixUTF8(text));
      })
      // A fallback gets its tensors in the host's memory.
      .Case([](DeviceAttr) { return tagged("string", "cpu"); })
      .Case([](TypeAttr type) {
        std::optional<qdqrt::DType> dtype = getRuntimeDType(type.getValue());
        return tagged("dtype", dtype ? llvm::to_underlying(*dtype) : -1);
      })
      .Default([](Attribute) { return tagged("none", nullptr); });
}

/// The name under `torch.ops`, with namespace and overload.
static std::string getQualifiedName(CallOp op) {
  auto [library, name] = op.getTarget().contains("::")
                             ? op.getTarget().split("::")
                             : std::pair(StringRef("aten"), op.getTarget());
  return json::fixUTF8(
      (library + "." + name + (name.contains('.') ? "" : ".default")).str());
}

/// Describes the call in JSON, and collects its operands as tensors.
static std::string describeCall(ImplicitLocOpBuilder &b, CallOp op,
                                SmallVectorImpl<Value> &operands) {
  json::Object arguments;
  for (const NamedArgument &argument : op.getArguments()) {
    json::Array items;
    for (OpFoldResult item : argument.items) {
      auto value = dyn_cast_if_present<Value>(item);
      if (!value) {
        items.push_back(
            item ? describeLiteral(argument.name, cast<Attribute>(item))
                 : tagged("none", nullptr));
        continue;
      }
      bool isTensor = isa<TensorType>(value.getType());
      items.push_back(tagged(isTensor ? "tensor" : "number", operands.size()));
      operands.push_back(isTensor ? value : buildFilled(b, {}, value));
    }
    arguments[json::fixUTF8(argument.name)] =
        argument.isList ? tagged("list", std::move(items))
                        : std::move(items[0]);
  }
  return llvm::formatv(
      "{0}", json::Value(json::Object{{"name", getQualifiedName(op)},
                                      {"arguments", std::move(arguments)}}));
}

void aten::replaceWithFallbacks(ArrayRef<CallOp> ops) {
  SymbolTableCollection symbols;
  DenseMap<std::tuple<Operation *, StringAttr, Type>, func::FuncOp>
      declarations;
  llvm::StringSet<> warned;
  for (CallOp op : ops) {
    std::string name = getQualifiedName(op);
    if (warned.insert(name).second)
      emitWarning(op.getLoc()) << "'" << name << "'" << describeModule(op)
                               << " has no lowering, and is left to PyTorch";

    ImplicitLocOpBuilder b(op.getLoc(), op);
    SmallVector<Value> operands;
    StringAttr description = b.getStringAttr(describeCall(b, op, operands));
    for (OpResult result : op.getResults())
      operands.push_back(buildEmpty(b,
                                    op.getResultSizes(result.getResultNumber()),
                                    getTensorType(result).getElementType()));
    FunctionType type =
        b.getFunctionType(ValueRange(operands).getTypes(), op.getResultTypes());

    auto module = op->getParentOfType<ModuleOp>();
    func::FuncOp &declaration = declarations[{module, description, type}];
    if (!declaration) {
      declaration = func::FuncOp::create(op.getLoc(), name, type);
      declaration.setPrivate();
      declaration->setDiscardableAttr(kFallbackAttrName, description);
      symbols.getSymbolTable(module).insert(declaration);
    }
    auto call = func::CallOp::create(b, declaration, operands);
    call->setDiscardableAttr(kDestinationsAttrName, b.getUnitAttr());
    op.replaceAllUsesWith(call);
    op.erase();
  }
}
