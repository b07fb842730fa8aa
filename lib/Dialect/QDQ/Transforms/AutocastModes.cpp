//===- AutocastModes.cpp - Where autocast is on ---------------------------===//

#include "AutocastModes.h"
#include "FunctionRetyper.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Interfaces/CallInterfaces.h"

using namespace mlir;
using namespace mlir::qdq;

Type AutocastMode::get(DeviceKind kind) const {
  if (kind == DeviceKind::Meta)
    return nullptr;
  return kind == DeviceKind::CPU ? cpu : cuda;
}

AutocastMode AutocastMode::enter(AutocastOp region) const {
  AutocastMode mode = *this;
  if (DeviceKind kind = region.getDeviceKind(); kind != DeviceKind::Meta)
    (kind == DeviceKind::CPU ? mode.cpu : mode.cuda) =
        region.getDtype().value_or(Type());
  return mode;
}

AutocastMode qdq::getModeAt(Operation *op, AutocastMode mode) {
  auto region = op->getParentOfType<AutocastOp>();
  return region ? getModeAt(region, mode).enter(region) : mode;
}

std::optional<DeviceKind> qdq::getRulingDevice(Operation *op,
                                               DeviceAttr device) {
  auto function = op->getParentOfType<FunctionOpInterface>();
  if (!device || device.getKind() == DeviceKind::Meta ||
      (function && function->getDiscardableAttr(kAutocastAttrName)))
    return std::nullopt;
  return device.getKind();
}

static bool dependsOnMode(FunctionOpInterface function) {
  auto check = [](Operation *op) {
    auto role = dyn_cast<PrecisionRole>(op);
    return isa<CallOpInterface>(op) || (role && hasAutocastPolicy(role))
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return !function->getDiscardableAttr(kAutocastAttrName) &&
         function->walk(check).wasInterrupted();
}

namespace {
class ModeAssigner {
public:
  std::vector<FunctionMode> run(ModuleOp module, AutocastMode outer);

private:
  FunctionOpInterface getCallee(CallOpInterface call);
  FunctionOpInterface getVersion(FunctionOpInterface function,
                                 AutocastMode mode);
  void followCalls();

  SymbolTableCollection symbols;
  DenseSet<Operation *> called, callers, sensitive;
  /// The function that each one is a copy of.
  DenseMap<Operation *, FunctionOpInterface> originals;
  DenseMap<Operation *, SmallVector<FunctionMode, 1>> versions;
  std::vector<FunctionMode> modes;
  size_t numFollowed = 0;
};
} // namespace

FunctionOpInterface ModeAssigner::getCallee(CallOpInterface call) {
  auto callee = dyn_cast_if_present<FunctionOpInterface>(
      call.resolveCallableInTable(&symbols));
  return callee && !callee.isExternal() ? originals.lookup_or(callee, callee)
                                        : nullptr;
}

FunctionOpInterface ModeAssigner::getVersion(FunctionOpInterface function,
                                             AutocastMode mode) {
  if (!sensitive.contains(function))
    mode = {};
  SmallVector<FunctionMode, 1> &known = versions[function];
  for (const FunctionMode &version : known)
    if (version.mode == mode)
      return version.function;

  FunctionOpInterface version = function;
  if (!known.empty()) {
    version = cast<FunctionOpInterface>(function->clone());
    version.setPrivate();
    symbols.getSymbolTable(function->getParentOp())
        .insert(version, std::next(function->getIterator()));
    originals[version] = function;
  }
  modes.push_back(known.emplace_back(
      FunctionMode{version, mode, called.contains(function)}));
  return version;
}

void ModeAssigner::followCalls() {
  for (; numFollowed < modes.size(); ++numFollowed) {
    FunctionMode caller = modes[numFollowed];
    if (!callers.contains(
            originals.lookup_or(caller.function, caller.function)))
      continue;
    caller.function->walk([&](CallOpInterface call) {
      FunctionOpInterface callee = getCallee(call);
      if (!callee)
        return;
      FunctionOpInterface version =
          getVersion(callee, getModeAt(call, caller.mode));
      if (version != call.resolveCallableInTable(&symbols))
        call.setCalleeFromCallable(SymbolRefAttr::get(version));
    });
  }
}

std::vector<FunctionMode> ModeAssigner::run(ModuleOp module,
                                            AutocastMode outer) {
  SmallVector<FunctionOpInterface> functions = getDefinedFunctions(module);
  for (FunctionOpInterface function : functions)
    function->walk([&](CallOpInterface call) {
      called.insert(getCallee(call));
      callers.insert(function);
    });
  sensitive.insert_range(llvm::make_filter_range(functions, dependsOnMode));

  for (FunctionOpInterface function : functions)
    if (function.isPublic() || !called.contains(function))
      getVersion(function, outer);
  followCalls();
  // What is left is called only from within a cycle of its like.
  for (FunctionOpInterface function : functions)
    if (!versions.contains(function)) {
      getVersion(function, outer);
      followCalls();
    }
  return std::move(modes);
}

std::vector<FunctionMode> qdq::assignFunctionModes(ModuleOp module,
                                                   AutocastMode outer) {
  return ModeAssigner().run(module, outer);
}
