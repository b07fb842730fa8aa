//===- Signature.cpp - What generated code offers and expects -------------===//

#include "Signature.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Program/JsonView.h"
#include "qdq/Program/RuntimeTypes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

#include <set>

using namespace mlir;
using namespace mlir::qdq;

static qdqrt::NamedType describe(const Twine &name, Type type,
                                 DeviceAttr gpu = nullptr) {
  return {name.str(), getRuntimeType(type).value_or(qdqrt::TensorType()),
          gpu ? static_cast<int>(gpu.getOrdinal()) : qdqrt::kHost};
}

/// Adds the state that a port names, or checks it against the known one.
static LogicalResult declareState(StateAttr attribute, const qdqrt::Port &port,
                                  Location loc, qdqrt::Signature &signature) {
  qdqrt::StateType state{{port.state, port.type, port.device},
                         attribute.getAxis()};
  state.type.shape[0] = state.type.shape[state.growingAxis] =
      qdqrt::kDynamicSize;
  auto known = llvm::find_if(signature.state, [&](const auto &each) {
    return each.name == state.name;
  });
  if (known == signature.state.end()) {
    signature.state.push_back(state);
    return success();
  }
  if (known->type.str() == state.type.str() &&
      known->growingAxis == state.growingAxis)
    return success();
  return emitError(loc) << "the state '" << state.name << "' is "
                        << state.type.str() << " along axis "
                        << state.growingAxis << " here, but "
                        << known->type.str() << " along axis "
                        << known->growingAxis << " elsewhere";
}

static LogicalResult addEntry(func::FuncOp function,
                              qdqrt::Signature &signature) {
  auto main = function->getAttrOfType<FlatSymbolRefAttr>(kVariantOfAttrName);
  qdqrt::Entry entry{function.getName().str(),
                     (main ? main.getValue() : function.getName()).str(),
                     {},
                     {},
                     function->hasAttr(kIndependentSamplesAttrName)};
  auto add = [&](std::vector<qdqrt::Port> &ports, const Twine &name,
                 Value tensor, DictionaryAttr attributes) {
    qdqrt::Port &port = ports.emplace_back(
        qdqrt::Port{describe(name, tensor.getType(), getGPU(tensor))});
    if (auto role =
            attributes ? attributes.getAs<StringAttr>(kRoleAttrName) : nullptr)
      port.role = qdqrt::parseRole(role.getValue());
    auto state =
        attributes ? attributes.getAs<StateAttr>(kStateAttrName) : nullptr;
    if (!state)
      return success();
    port.state = state.getName();
    return declareState(state, port, function.getLoc(), signature);
  };
  for (auto [index, input] : llvm::enumerate(function.getArguments())) {
    auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttrName);
    if (!name)
      name = function.getArgAttrOfType<StringAttr>(index, kWeightAttrName);
    if (failed(add(entry.inputs,
                   name ? name.str() : "input" + std::to_string(index), input,
                   function.getArgAttrDict(index))))
      return failure();
  }
  for (auto [index, result] :
       llvm::enumerate(function.front().getTerminator()->getOperands()))
    if (failed(add(entry.outputs, "output" + Twine(index), result,
                   function.getResultAttrDict(index))))
      return failure();
  signature.entries.push_back(std::move(entry));
  return success();
}

/// Each function comes before its variants.
static LogicalResult describeEntries(ModuleOp module,
                                     qdqrt::Signature &signature) {
  for (bool wantsVariants : {false, true}) {
    for (auto function : module.getOps<func::FuncOp>())
      if (function.isPublic() &&
          function.getName() != qdqrt::kInitializerSymbol &&
          !llvm::is_contained(qdqrt::kGenerationSymbols, function.getName()) &&
          function->hasAttr(kVariantOfAttrName) == wantsVariants &&
          failed(addEntry(function, signature)))
        return failure();
    if (signature.entries.empty())
      return emitError(module.getLoc(), "the module has no public function");
  }
  return success();
}

/// Copies the call spec, and lists the tensors in it that no entry takes.
static LogicalResult describeCallSpec(ModuleOp module,
                                      qdqrt::Signature &signature) {
  auto text = module->getAttrOfType<StringAttr>(kCallSpecAttrName);
  if (!text)
    return success();
  signature.callSpec = text.str();
  DenseSet<StringRef> taken;
  for (const qdqrt::Entry &entry : signature.entries)
    for (const qdqrt::NamedType &input : entry.inputs)
      taken.insert(input.name);
  JsonDocument spec(text, kCallSpecAttrName, module.getLoc());
  for (const JsonView &input : spec.getRoot()["inputs"].getItems())
    if (StringRef name = input["name"].getString();
        input["kind"].getString() == "tensor" && !taken.contains(name))
      signature.unusedInputs.push_back(name.str());
  return failure(spec.hasFailed());
}

/// In the order by which `qdq-host-plan-memory` numbers them.
static LogicalResult describeImports(ModuleOp module,
                                     qdqrt::Signature &signature) {
  for (Operation &op : *module.getBody()) {
    auto global = dyn_cast<ml_program::GlobalOp>(op);
    if (global &&
        isa_and_present<ml_program::ExternAttr>(global.getValueAttr()))
      signature.weights.push_back(
          describe(global.getSymName(), global.getType()));
    if (auto call = op.getAttrOfType<StringAttr>(kFallbackAttrName)) {
      JsonDocument description(call, kFallbackAttrName, op.getLoc());
      signature.fallbacks.push_back(
          {description.getRoot()["name"].getString().str(), call.str()});
      if (description.hasFailed())
        return failure();
    }
  }
  return success();
}

static std::vector<int> listGPUs(ModuleOp module) {
  std::set<int> ordinals;
  module.walk([&](Operation *op) {
    op->getAttrDictionary().walk([&](DeviceAttr device) {
      if (device.getKind() == DeviceKind::CUDA)
        ordinals.insert(device.getOrdinal());
    });
  });
  return {ordinals.begin(), ordinals.end()};
}

FailureOr<qdqrt::Signature>
qdq::describeSignature(ModuleOp module, std::optional<int> cudaArch) {
  qdqrt::Signature signature;
  if (failed(describeEntries(module, signature)) ||
      failed(describeCallSpec(module, signature)) ||
      failed(describeImports(module, signature)))
    return failure();
  if (cudaArch)
    signature.cuda = {*cudaArch, listGPUs(module)};
  return signature;
}
