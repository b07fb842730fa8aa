//===- AbsorbBroadcasts.cpp - Contractions read the weight itself ---------===//

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_ABSORBBROADCASTSPASS
#include "qdq/Dialect/QDQ/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// A tensor that a factor is a view of.
struct Original {
  IndexedTensor read;
  /// The ops between the two, from the factor back.
  SmallVector<Operation *> route;
  Contraction contraction;
};
} // namespace

static bool keepsShape(Operation *op) {
  return isa<TransferOp>(op) || isImplicitCast(op);
}

/// The loop of each axis of the view's source; null where it has none.
static SmallVector<AffineExpr> traceLoops(const View &view,
                                          ArrayRef<AffineExpr> loops) {
  SmallVector<AffineExpr> traced;
  for (auto [axis, size] :
       llvm::zip_equal(view.axes, getTensorType(view.source).getShape())) {
    if (size == 1)
      traced.push_back(getAffineConstantExpr(0, view.source.getContext()));
    else
      traced.push_back(axis ? loops[*axis] : nullptr);
  }
  return traced;
}

/// The farthest tensor that a factor repeats, though not along the sum.
static std::optional<Original> findOriginal(ContractionRole product,
                                            bool isLeft) {
  std::optional<Contraction> contraction = product.getContraction();
  if (!contraction || !getFloatType(product->getResult(0)))
    return std::nullopt;
  Factor factor = isLeft ? contraction->lhs : contraction->rhs;
  Value tensor = factor.operand->get();
  ArrayRef<int64_t> shape = getTensorType(tensor).getShape();
  SmallVector<AffineExpr> loops(factor.map.getResults());
  SmallVector<Operation *> route;
  std::optional<Original> found;
  while (Operation *op = tensor.getDefiningOp()) {
    route.push_back(op);
    if (keepsShape(op)) {
      tensor = op->getOperand(0);
      continue;
    }
    auto role = dyn_cast<ViewRole>(op);
    std::optional<View> view = role ? role.getView() : std::nullopt;
    if (!view || !isa<RankedTensorType>(view->source.getType()))
      break;
    tensor = view->source;
    loops = traceLoops(*view, loops);
    if (llvm::is_contained(loops, AffineExpr()))
      continue;
    bool repeats = false, repeatsTerms = false;
    for (auto [loop, size] : llvm::zip_equal(factor.map.getResults(), shape)) {
      bool isLost = !llvm::is_contained(loops, loop);
      repeats |= isLost && size != 1;
      repeatsTerms |= isLost && contraction->isSummed(loop);
    }
    if (repeats && !repeatsTerms && getFloatType(tensor))
      found = {{tensor, AffineMap::get(factor.map.getNumDims(), 0, loops,
                                       op->getContext())},
               route,
               *contraction};
  }
  return found;
}

/// Repeats the casts and transfers of the route, without its views.
static IndexedTensor buildRead(ImplicitLocOpBuilder &b,
                               const Original &original) {
  Value tensor = original.read.tensor;
  for (Operation *op : llvm::reverse(original.route)) {
    if (!keepsShape(op))
      continue;
    Operation *copy = b.clone(*op);
    copy->setOperand(0, tensor);
    copy->getResult(0).setType(
        withElementType(tensor, getElementTypeOrSelf(op->getResult(0))));
    tensor = copy->getResult(0);
  }
  return {tensor, original.read.map};
}

static void absorb(ContractionRole op, bool isLeft, const Original &original) {
  const Contraction &contraction = original.contraction;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  IndexedTensor factors[] = {
      {contraction.lhs.operand->get(), contraction.lhs.map},
      {contraction.rhs.operand->get(), contraction.rhs.map}};
  factors[isLeft ? 0 : 1] = buildRead(b, original);
  rebuildContraction(op, contraction, factors);
  for (Operation *each : original.route)
    if (isOpTriviallyDead(each))
      each->erase();
}

void qdq::absorbBroadcasts(ModuleOp module) {
  // All are found first, since the analysis knows no value that is built later.
  SmallVector<std::pair<ContractionRole, bool>> found;
  std::optional<OriginAnalysis> origins;
  module.walk([&](ContractionRole op) {
    for (bool isLeft : {false, true}) {
      std::optional<Original> original = findOriginal(op, isLeft);
      if (!original)
        continue;
      if (!origins)
        origins.emplace(module);
      if (origins->lookup(original->read.tensor).isWeight)
        return found.push_back({op, isLeft});
    }
  });
  for (auto [op, isLeft] : found)
    if (std::optional<Original> original = findOriginal(op, isLeft))
      absorb(op, isLeft, *original);
}

namespace {
struct AbsorbBroadcastsPass
    : qdq::impl::AbsorbBroadcastsPassBase<AbsorbBroadcastsPass> {
  void runOnOperation() override { absorbBroadcasts(getOperation()); }
};
} // namespace
