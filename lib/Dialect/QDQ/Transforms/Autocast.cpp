//===- Autocast.cpp - Spells out the casts of mixed precision -------------===//

#include "AutocastModes.h"
#include "FunctionRetyper.h"
#include "qdq/Dialect/QDQ/Analysis/Placement.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <deque>

namespace mlir::qdq {
#define GEN_PASS_DEF_AUTOCASTPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
class Autocaster : public FunctionRetyper {
public:
  Autocaster(const FunctionMode &entry, const PlacementAnalysis &placement,
             bool repair)
      : FunctionRetyper(entry.function, /*keepsResultTypes=*/entry.isCalled),
        mode(entry.mode), placement(placement), repair(repair) {}

private:
  bool castInputs(PrecisionRole op) override;
  void leave(AutocastOp region) override { region.removeDtypeAttr(); }
  bool applyPolicy(PrecisionRole op);

  AutocastMode mode;
  const PlacementAnalysis &placement;
  bool repair;
};
} // namespace

/// Returns whether autocast governs `op`, here or on a device it came from.
bool Autocaster::applyPolicy(PrecisionRole op) {
  DeviceAttr device = placement.getDevice(op);
  DeviceKind kind = device ? device.getKind() : DeviceKind::CPU;
  Type dtype = getModeAt(op, mode).get(kind);
  if (!dtype)
    return false;
  AutocastPolicy policy = op.getAutocastPolicy(kind);
  if (policy == AutocastPolicy::None)
    return hasAutocastPolicy(op);

  Operands inputs = op.getFloatInputs();
  llvm::erase_if(inputs, [](OpOperand *input) {
    Type type = getFloatType(input->get());
    return !isHalf(type) && !type.isF32();
  });
  if (policy == AutocastPolicy::Float32)
    dtype = Float32Type::get(op.getContext());
  if (policy == AutocastPolicy::Promote)
    dtype = getPromotedType(inputs);
  for (OpOperand *input : inputs)
    cast(*input, dtype);
  return true;
}

bool Autocaster::castInputs(PrecisionRole op) {
  bool isGoverned = applyPolicy(op);
  if (!repair)
    return isGoverned;
  Operands mismatched =
      findMismatchedInputs(op, getRulingDevice(op, placement.getDevice(op)));
  if (!areAllFloats(mismatched))
    return isGoverned;
  Type promoted = getPromotedType(mismatched);
  for (OpOperand *input : mismatched)
    cast(*input, promoted);
  return isGoverned || !mismatched.empty();
}

/// A null type stands for `none`.
static std::optional<Type> parseDType(MLIRContext *context, StringRef name) {
  return llvm::StringSwitch<std::optional<Type>>(name)
      .CasesLower({"bf16", "bfloat16"}, BFloat16Type::get(context))
      .CasesLower({"f16", "fp16", "float16"}, Float16Type::get(context))
      .CaseLower("none", Type())
      .Default(std::nullopt);
}

static LogicalResult verifyNoOtherAutocast(ModuleOp module, Type dtype) {
  for (FunctionOpInterface function : getDefinedFunctions(module))
    if (auto former = function->getAttrOfType<TypeAttr>(kAutocastAttrName);
        dtype && former && former.getValue() != dtype)
      return emitError(function.getLoc())
             << "cannot autocast '" << function.getName() << "' to " << dtype
             << ", since it has been autocast to " << former.getValue();
  return success();
}

namespace {
struct AutocastPass : qdq::impl::AutocastPassBase<AutocastPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    std::optional<Type> type = parseDType(&getContext(), dtype);
    if (!type)
      emitError(UnknownLoc::get(&getContext()))
          << "cannot autocast to '" << dtype << "'; expected bf16, f16 or none";
    if (!type || failed(verifyNoOtherAutocast(module, *type)))
      return signalPassFailure();

    AutocastMode outer{*type, *type};
    std::vector<FunctionMode> entries = assignFunctionModes(module, outer);
    PlacementAnalysis placement(module);
    std::deque<Autocaster> casters;
    for (FunctionMode &entry : entries) {
      casters.emplace_back(entry, placement, repair).run();
      if (*type && (entry.mode.cpu == *type || entry.mode.cuda == *type))
        entry.function->setDiscardableAttr(kAutocastAttrName,
                                           TypeAttr::get(*type));
    }
    for (Autocaster &caster : casters)
      caster.eraseUnusedCasts();
  }
};
} // namespace
