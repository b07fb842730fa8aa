//===- AtenToLinalg.cpp - Lowers every aten.call, or falls back -----------===//

#include "Lowering.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Interfaces/Roles.h"
#include "qdq/Utils/Slices.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

static const LoweringTable &getLowerings() {
  static const LoweringTable table = [] {
    LoweringTable table;
    addCreationLowerings(table);
    addIndexingLowerings(table);
    addPointwiseLowerings(table);
    addReductionLowerings(table);
    addViewLowerings(table);
    return table;
  }();
  return table;
}

/// Whether `arith` has the types of `op`; it has no unsigned ones.
static bool hasSignlessTypes(CallOp op) {
  auto isSignless = [](Type type) {
    return getElementTypeOrSelf(type).isSignlessIntOrIndexOrFloat();
  };
  return llvm::all_of(op->getOperandTypes(), isSignless) &&
         llvm::all_of(op->getResultTypes(), isSignless);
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
        !isa<FloatType>(l.type))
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
  const LoweringFn *lowering = getLowerings().find(op.getTarget());
  if (!lowering || !hasSignlessTypes(op))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> results;
  for (OpResult result : op.getResults()) {
    Lowering l(b, op, result.getResultNumber());
    Value lowered = (*lowering)(l);
    if (!lowered || lowered.getType() != result.getType())
      return failure();
    results.push_back(lowered);
  }
  op.replaceAllUsesWith(results);
  op.erase();
  return success();
}

void qdq::lowerAtenToLinalg(ModuleOp module) {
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
  SmallVector<CallOp> unsupported;
  module.walk([&](CallOp op) {
    if (failed(lowerByTable(op)))
      unsupported.push_back(op);
  });
  replaceWithFallbacks(unsupported);
}
