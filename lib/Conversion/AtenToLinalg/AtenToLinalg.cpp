//===- AtenToLinalg.cpp - Lowers every aten.call, or falls back -----------===//

#include "Lowering.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

static const LoweringTable &getLowerings() {
  static const LoweringTable table = [] {
    LoweringTable table;
    addAggregateLowerings(table);
    addCreationLowerings(table);
    addDistanceLowerings(table);
    addDivisionLowerings(table);
    addFunctionLowerings(table);
    addIndexingLowerings(table);
    addMomentLowerings(table);
    addPointwiseLowerings(table);
    addRearrangementLowerings(table);
    addReductionLowerings(table);
    addResamplingLowerings(table);
    addScanLowerings(table);
    addScatterLowerings(table);
    addSortingLowerings(table);
    addViewLowerings(table);
    addWindowLowerings(table);
    return table;
  }();
  return table;
}

bool qdq::hasLowering(StringRef target) {
  // These are lowered by their roles.
  static const llvm::Regex byRole(
      "^(linear|matmul|mm|bmm|mv|dot|addmm|baddbmm|"
      "scaled_dot_product_attention|_?(adaptive_)?avg_pool[123]d|"
      "(_?convolution|conv(_transpose)?[123]d)(\\.(padding|input))?)$");
  return getLowerings().find(target) || byRole.match(target);
}

Value Lowering::delegate(StringRef target, ArrayRef<NamedArgument> arguments) {
  auto call =
      buildCall(b, target, arguments, sizes, type).getDefiningOp<CallOp>();
  Lowering other(b, call, 0);
  Results results = (*getLowerings().find(target))(other);
  call.erase();
  return results.empty() ? nullptr : results.front();
}

/// Lowers the sum of products; what follows it stays in `aten`.
static void lowerContraction(CallOp op) {
  auto role = dyn_cast<ContractionRole>(*op);
  std::optional<Contraction> contraction =
      role ? role.getContraction() : std::nullopt;
  if (!contraction)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Lowering l(b, op, 0);
  SmallVector<IndexedTensor> factors;
  for (Factor factor : {contraction->lhs, contraction->rhs}) {
    if (getElementTypeOrSelf(factor.operand->get()) != l.type ||
        !l.type.isSignlessIntOrFloat() || l.type.isInteger(1))
      return;
    factors.push_back({factor.operand->get(), factor.map});
  }

  Type wide = l.getComputeType();
  Value zeros = buildFilled(b, l.sizes, buildNumber(b, wide, 0));
  Value product = buildAccumulation(
      b, factors, {zeros, contraction->resultMap}, [&](ValueRange x) {
        Value lhs = buildCast(b, x[0], wide);
        return add(b, x[2], mul(b, lhs, buildCast(b, x[1], wide)));
      });
  op.getResult(0).replaceAllUsesWith(
      wide == l.type ? role.buildFromProduct(b, product)
                     : role.buildFromWideProduct(b, product));
  op.erase();
}

/// As for a contraction, the bias stays in `aten`.
static void lowerConvolution(CallOp op) {
  auto role = dyn_cast<ConvolutionRole>(*op);
  std::optional<Convolution> conv = role ? role.getConvolution() : std::nullopt;
  if (!conv || !hasSignlessTypes(op))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value sums = buildConvolution(b, conv->shape, {conv->input->get()},
                                {conv->weight->get()},
                                Lowering(b, op, 0).getComputeType());
  op.getResult(0).replaceAllUsesWith(role.buildFromSums(b, sums));
  op.erase();
}

static void lowerPooling(CallOp op) {
  auto role = dyn_cast<PoolingRole>(*op);
  std::optional<Pooling> pooling = role ? role.getPooling() : std::nullopt;
  if (!pooling ||
      getFloatType(pooling->input->get()) != getFloatType(op.getResult(0)))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  op.getResult(0).replaceAllUsesWith(
      buildPooling(b, pooling->shape, pooling->input->get()));
  op.erase();
}

static LogicalResult lowerByTable(CallOp op) {
  const JointLoweringFn *lowering = getLowerings().find(op.getTarget());
  if (!lowering || op.getNumResults() == 0)
    return failure();
  if (!hasSignlessTypes(op))
    return lowerOnWiderIntegers(op, lowerByTable);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Lowering first(b, op, 0);
  Results results = (*lowering)(first);
  results.resize(op.getNumResults());
  for (auto [result, lowered] : llvm::zip_equal(op.getResults(), results))
    if (lowered ? lowered.getType() != result.getType() : !result.use_empty())
      return failure();
  for (auto [result, lowered] : llvm::zip_equal(op.getResults(), results))
    if (lowered)
      result.replaceAllUsesWith(lowered);
  op.erase();
  return success();
}

/// Results without elements need no code, and a slice of nothing is not valid.
static void lowerEmptyResults(CallOp op) {
  auto isEmpty = [](Value result) {
    return llvm::is_contained(getTensorType(result).getShape(), 0);
  };
  if (op.getNumResults() == 0 || !llvm::all_of(op.getResults(), isEmpty))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  for (OpResult result : op.getResults()) {
    Lowering l(b, op, result.getResultNumber());
    result.replaceAllUsesWith(buildEmpty(b, l.sizes, l.type));
  }
  op.erase();
}

void qdq::lowerAtenToLinalg(ModuleOp module) {
  module.walk(lowerEmptyResults);
  // A dead call must not turn into a fallback, which nothing removes.
  eraseDeadOps(module);
  // Each step leaves simpler calls for the next.
  module.walk([](CallOp op) {
    if (auto role = dyn_cast<CompositeRole>(*op);
        role && role.hidesContractions())
      decomposeComposite(role);
  });
  module.walk(lowerContraction);
  module.walk(lowerConvolution);
  module.walk(lowerPooling);
  module.walk([](CallOp op) { (void)lowerByTable(op); });
  SmallVector<CallOp> unsupported;
  module.walk([&](CallOp op) {
    if (isOpTriviallyDead(op))
      op.erase();
    else
      unsupported.push_back(op);
  });
  replaceWithFallbacks(unsupported);
}
