//===- Operators.cpp - The ops that a MASE config selects -----------------===//

#include "qdq/Dialect/QDQ/Transforms/Layers.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;

/// As `torch.fx` names the call of a module: `a.LayerNorm` is `a_layer_norm`.
static std::string nameModuleNode(StringRef path) {
  std::string name = llvm::isDigit(path.front()) ? "_" : "";
  char previous = 0;
  for (char letter : path) {
    if (llvm::isUpper(letter) && llvm::isLower(previous))
      name += '_';
    if (llvm::isAlnum(letter) || letter == '_')
      name += llvm::toLower(letter);
    else if (!previous || llvm::isAlnum(previous) || previous == '_')
      name += '_';
    previous = letter;
  }
  return name;
}

/// Whether the module is PyTorch's own for the operator, such as `LayerNorm`
/// for `layer_norm`. A trace stops at those, and goes through all others.
static bool isOwnModule(StringRef moduleClass, StringRef name) {
  std::string letters = name.str();
  llvm::erase(letters, '_');
  return moduleClass.empty() || moduleClass.equals_insensitive(letters);
}

/// Whether a trace stops at this module of PyTorch, though other operators make
/// it up.
static bool hidesOperators(StringRef moduleClass) {
  return moduleClass.contains("BatchNorm") ||
         moduleClass.starts_with("InstanceNorm") ||
         moduleClass == "MultiheadAttention" || moduleClass == "Softsign";
}

static SmallVector<Site, 2> getOperatorSites(const Operator &op,
                                             const OriginAnalysis &origins) {
  struct Part {
    OpOperand *operand;
    StringRef role;
    Scheme LayerSchemes::*scheme;
  } parts[] = {{op.input, "input", &LayerSchemes::activations},
               op.isOtherAWeight
                   ? Part{op.other, "weight", &LayerSchemes::weights}
                   : Part{op.other, "other", &LayerSchemes::activations},
               {op.bias, "bias", &LayerSchemes::biases}};
  SmallVector<Site, 2> sites;
  for (auto [place, part] : llvm::enumerate(parts)) {
    if (!part.operand || !isReal(part.operand->get()))
      continue;
    Site &site = sites.emplace_back(getSite(part.operand, part.role, origins));
    site.part = part.scheme;
    site.place = place;
  }
  return sites;
}

static Site getOutputSite(Value result, const OriginAnalysis &origins) {
  Site site{nullptr, "output", {}, origins.lookup(result), result};
  site.part = &LayerSchemes::outputs;
  // After the input, the weight and the bias.
  site.place = 3;
  return site;
}

FailureOr<std::vector<Layer>> qdq::findOperators(ModuleOp module,
                                                 ArrayRef<OperatorRule> rules,
                                                 const Classes &classes) {
  constexpr size_t kMaxListed = 24;
  OriginAnalysis origins(module);
  std::vector<Layer> layers;
  // Calls of functions are numbered through their graph.
  DenseMap<Operation *, llvm::StringMap<unsigned>> counts;
  SmallVector<std::string> nodes;
  llvm::SmallBitVector matched(rules.size());
  module.walk([&](OperatorRole role) {
    std::optional<Operator> op = role.getOperator();
    if (!op)
      return;
    StringRef path = getModulePath(role);
    StringRef moduleClass = classes.lookup(path);
    bool isModule = isOwnModule(moduleClass, op->name);
    if (!isModule && hidesOperators(moduleClass))
      return;
    std::string &node = nodes.emplace_back(op->name);
    isModule &= !path.empty();
    if (isModule)
      node = nameModuleNode(path);
    else if (unsigned number =
                 counts[role->getParentOfType<FunctionOpInterface>()][node]++)
      node += "_" + std::to_string(number);

    std::optional<LayerSchemes> schemes;
    for (auto [number, rule] : llvm::enumerate(rules)) {
      if (!rule.matches(op->name, node))
        continue;
      matched.set(number);
      if (!schemes)
        schemes = rule.getSchemes(op->name, isModule);
    }
    layers.push_back({role, LayerKind::Operator, path,
                      getOperatorSites(*op, origins),
                      schemes.value_or(LayerSchemes())});
    if (schemes && schemes->outputs.format && isReal(role->getResult(0)))
      layers.back().output = getOutputSite(role->getResult(0), origins);
  });

  for (auto [number, rule] : llvm::enumerate(rules)) {
    if (!rule.needsMatch || matched[number])
      continue;
    InFlightDiagnostic error =
        emitError(rule.loc, "no node that MASE quantizes has this name");
    Diagnostic &note = error.attachNote() << "the model's are";
    for (const std::string &node : ArrayRef(nodes).take_front(kMaxListed))
      note << " " << node << ",";
    note << " " << nodes.size() << " in all";
    return error;
  }
  return layers;
}
