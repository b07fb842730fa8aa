//===- VerifyDTypes.cpp - Reports where float types meet ------------------===//

#include "AutocastModes.h"
#include "qdq/Dialect/QDQ/Analysis/Describe.h"
#include "qdq/Dialect/QDQ/Analysis/Globals.h"
#include "qdq/Dialect/QDQ/Analysis/Placement.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Precision.h"

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_VERIFYDTYPESPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

/// Without the quotes that a diagnostic puts around a type.
static std::string getTypeName(Value tensor) {
  std::string name;
  llvm::raw_string_ostream(name) << getElementTypeOrSelf(tensor);
  return name;
}

/// The operand from which `value` has its float type, or null.
static Value getTypeSource(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto region = dyn_cast_if_present<AutocastOp>(op))
    return region.getBody()->getTerminator()->getOperand(
        cast<OpResult>(value).getResultNumber());
  if (auto role = dyn_cast_if_present<PrecisionRole>(op))
    for (OpOperand *input : role.getFloatInputs())
      if (getFloatType(input->get()) == getFloatType(value))
        return input->get();
  return nullptr;
}

/// Whether a region that is still to be spelled out will cast the inputs.
static bool awaitsAutocast(PrecisionRole op, DeviceAttr device) {
  DeviceKind kind = device ? device.getKind() : DeviceKind::CPU;
  return getModeAt(op).get(kind) &&
         op.getAutocastPolicy(kind) != AutocastPolicy::None;
}

namespace {
class Reporter {
public:
  void explain(InFlightDiagnostic &fault, OpOperand &operand);

private:
  Value findOrigin(Value value);

  SymbolTableCollection symbols;
  DenseMap<Value, Value> origins;
};

struct VerifyDTypesPass : qdq::impl::VerifyDTypesPassBase<VerifyDTypesPass> {
  using Base::Base;
  void runOnOperation() override;

private:
  InFlightDiagnostic report(Operation *op, bool hasMeaning);
  void verifyState(GlobalOp global);
  void verifyInputs(PrecisionRole op, Reporter &reporter);
};
} // namespace

Value Reporter::findOrigin(Value value) {
  SmallVector<Value> path;
  for (; value && !origins.contains(value); value = getTypeSource(value))
    path.push_back(value);
  Value origin = value ? origins.lookup(value) : path.back();
  for (Value step : path)
    origins[step] = origin;
  return origin;
}

void Reporter::explain(InFlightDiagnostic &fault, OpOperand &operand) {
  Value origin = findOrigin(operand.get());
  Location loc = origin.getLoc();
  Operation *op = origin.getDefiningOp();
  Block *block = origin.getParentBlock();
  std::string name;
  if (Operation *global = op ? findAccessedGlobal(op, symbols) : nullptr) {
    name = describeGlobal(global);
    loc = global->getLoc();
  } else if (op) {
    name = "the result of " + describeOp(op);
  } else if (isa<FunctionOpInterface>(block->getParentOp()) &&
             block->isEntryBlock()) {
    name = describeArgument(block->getParentOp(),
                            cast<BlockArgument>(origin).getArgNumber());
  } else {
    name = "a value that " + describeOp(block->getParentOp()) + " carries";
  }
  fault.attachNote(loc) << describeOperand(operand) << " is "
                        << getTypeName(origin)
                        << (origin == operand.get() ? ": it is "
                                                    : ": it comes from ")
                        << name;
}

InFlightDiagnostic VerifyDTypesPass::report(Operation *op, bool hasMeaning) {
  if (lenient && hasMeaning)
    return emitWarning(op->getLoc());
  signalPassFailure();
  return emitError(op->getLoc());
}

void VerifyDTypesPass::verifyState(GlobalOp global) {
  Type type = global.getType().getElementType();
  if (global.getIsMutable() && isHalf(type))
    report(global, /*hasMeaning=*/true)
        << describeGlobal(global) << " is " << type
        << ", but a quantizer keeps its state in f32";
}

void VerifyDTypesPass::verifyInputs(PrecisionRole op, Reporter &reporter) {
  // Most ops pass on any device, and most modules never need the analysis.
  if (findMismatchedInputs(op, DeviceKind::CPU).empty() &&
      findMismatchedInputs(op, DeviceKind::CUDA).empty())
    return;
  DeviceAttr device = getAnalysis<PlacementAnalysis>().getDevice(op);
  Operands inputs = findMismatchedInputs(op, getRulingDevice(op, device));
  if (inputs.empty() || (areAllFloats(inputs) && awaitsAutocast(op, device)))
    return;

  Value first = inputs.front()->get();
  OpOperand *other = *llvm::find_if(inputs, [&](OpOperand *input) {
    return getFloatType(input->get()) != getFloatType(first);
  });
  // A linalg op says in its body how it converts its operands.
  InFlightDiagnostic fault = report(op, isa<linalg::LinalgOp>(*op));
  fault << describeOp(op) << " needs one dtype, but has " << getTypeName(first)
        << " and " << getTypeName(other->get());
  for (OpOperand *input : inputs)
    reporter.explain(fault, *input);
  Diagnostic &advice = fault.attachNote() << "to mend it, cast one of them";
  if (areAllFloats(inputs))
    advice << "; or compile with autocast (autocast=, --autocast or "
              "qdq-autocast), which inserts the casts";
}

void VerifyDTypesPass::runOnOperation() {
  markAllAnalysesPreserved();
  Reporter reporter;
  getOperation().walk([&](Operation *op) {
    if (auto global = dyn_cast<GlobalOp>(op))
      verifyState(global);
    else if (auto role = dyn_cast<PrecisionRole>(op))
      verifyInputs(role, reporter);
  });
}
