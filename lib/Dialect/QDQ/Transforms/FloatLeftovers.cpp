//===- FloatLeftovers.cpp - What insertion cannot see as a layer ----------===//

#include "FloatLeftovers.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Dialect/QDQ/Analysis/Describe.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qdq;

static bool isRealMatrix(Value value) {
  return isReal(value) && getTensorType(value).getRank() >= 2;
}

/// The argument that `value` is, or is a view or a cast of, if nothing says
/// whether that is a weight or an input.
static BlockArgument findUnmarkedArgument(Value value) {
  while (Operation *op = value.getDefiningOp()) {
    auto destinations = dyn_cast<DestinationStyleOpInterface>(op);
    auto sources = llvm::filter_to_vector(
        destinations ? destinations.getDpsInputs()
                     : SmallVector<Value>(op->getOperands()),
        isReal);
    auto structured = dyn_cast<linalg::LinalgOp>(op);
    bool onlyMoves =
        structured ? llvm::hasSingleElement(*structured.getBlock())
                   : isa<TransferOp, CastOpInterface>(op) ||
                         (isa<ViewRole>(op) && cast<ViewRole>(op).getView());
    if (sources.size() != 1 || !onlyMoves)
      return nullptr;
    value = sources.front();
  }
  auto argument = cast<BlockArgument>(value);
  auto function =
      dyn_cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
  if (!function || !argument.getOwner()->isEntryBlock() ||
      !isRealMatrix(argument) || !getTensorType(argument).hasStaticShape() ||
      function.getArgAttr(argument.getArgNumber(), kNameAttrName) ||
      function.getArgAttr(argument.getArgNumber(), kWeightAttrName))
    return nullptr;
  return argument;
}

static void warnOfUnmarkedWeight(Operation *op, ArrayRef<Value> operands) {
  auto arguments = llvm::filter_to_vector(
      llvm::map_range(operands, findUnmarkedArgument),
      [](BlockArgument argument) { return argument != nullptr; });
  if (arguments.empty())
    return;
  InFlightDiagnostic warning =
      emitWarning(op->getLoc())
      << describeOp(op)
      << " has no weight that QDQ knows of, so none is "
         "stored as codes";
  for (BlockArgument argument : arguments) {
    auto function =
        cast<FunctionOpInterface>(argument.getOwner()->getParentOp());
    Diagnostic &note = warning.attachNote(argument.getLoc())
                       << describeArgument(function, argument.getArgNumber());
    if (function.isPublic())
      note << " is taken for an input; mark it {" << kWeightAttrName
           << " = \"NAME\"} if it is a weight, or else {" << kNameAttrName
           << " = \"NAME\"}";
    else
      note << " may be a weight of the caller; run --inline first";
  }
}

static void warnOfUnmarkedWeights(ModuleOp module, ArrayRef<Layer> layers) {
  for (const Layer &layer : layers) {
    if (llvm::any_of(layer.sites,
                     [](const Site &site) { return site.origin.isWeight; }))
      continue;
    // The first operand of a convolution is its input.
    ArrayRef<Site> sites = layer.sites;
    if (layer.kind == LayerKind::Conv)
      sites = sites.take_back(1);
    warnOfUnmarkedWeight(layer.op,
                         llvm::map_to_vector(sites, [](const Site &site) {
                           return site.source;
                         }));
  }
  module.walk([](LookupRole op) {
    if (OpOperand *table = op.getTable())
      warnOfUnmarkedWeight(op, table->get());
  });
}

/// Whether `op` may well be a layer, but nothing can tell.
static bool lacksRoles(Operation *op) {
  return llvm::count_if(op->getOperands(), isRealMatrix) >= 2 &&
         llvm::any_of(op->getResults(), isReal) &&
         !isa<ContractionRole, ConvolutionRole, LookupRole, PrecisionRole,
              CallOpInterface, RegionBranchOpInterface>(op) &&
         !isa_and_present<QDQDialect>(op->getDialect());
}

/// Once for each kind of op.
static void warnOfMissingRoles(ModuleOp module) {
  llvm::MapVector<OperationName, SmallVector<Operation *>> byName;
  module.walk([&](Operation *op) {
    if (lacksRoles(op))
      byName[op->getName()].push_back(op);
  });
  for (const auto &[name, ops] : byName) {
    InFlightDiagnostic warning = emitWarning(ops.front()->getLoc())
                                 << "'" << name
                                 << "' has no roles, and so stays in float";
    if (ops.size() > 1)
      warning << ", here and in " << ops.size() - 1 << " more places";
    warning.attachNote() << "if it is a layer, convert it to linalg or tosa "
                            "first, or give it a role such as ContractionRole";
  }
}

static void warnOfOtherReductions(ModuleOp module) {
  OriginAnalysis origins(module);
  auto isWeight = [&](Value value) { return origins.lookup(value).isWeight; };
  module.walk([&](linalg::LinalgOp op) {
    // A pool's window gives only its shape.
    SmallVector<Value> matrices;
    for (OpOperand *input : op.getDpsInputOperands())
      if (isRealMatrix(input->get()) && op.payloadUsesValueFromOperand(input))
        matrices.push_back(input->get());
    if (op.getNumReductionLoops() > 0 && llvm::any_of(matrices, isWeight) &&
        !llvm::all_of(matrices, isWeight) && !findLayer(op, origins))
      emitWarning(op.getLoc())
          << describeOp(op) << " reads a weight, but is no sum of products of "
          << "two operands, and so stays in float; move the rest of its body "
          << "into ops of their own";
  });
}

void qdq::warnOfFloatLeftovers(ModuleOp module, ArrayRef<Layer> layers) {
  warnOfUnmarkedWeights(module, layers);
  warnOfMissingRoles(module);
  warnOfOtherReductions(module);
}
