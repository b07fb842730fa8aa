//===- NarrowToSlices.cpp - Computes only the rows that are read ----------===//

#include "Normalize.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_NARROWTOSLICESPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

namespace {
/// One place along an axis.
struct Pick {
  unsigned axis;
  Value place;
};

class Narrower {
public:
  void narrow(Operation *op);

private:
  Value buildPicked(ImplicitLocOpBuilder &b, Value tensor, Pick pick);
  Value narrowGeneric(ImplicitLocOpBuilder &b, GenericOp op, Pick pick);
  Value narrowReshape(ImplicitLocOpBuilder &b, tensor::ReshapeOp op, Pick pick);

  /// The copies that `buildPicked` made, by their axis.
  DenseMap<Operation *, unsigned> copies;
};
} // namespace

/// A place at which all readers of `tensor` stay.
static std::optional<Pick> findPick(Value tensor) {
  // Under a condition, the place may be out of range.
  auto alwaysReads = [](Operation *user) {
    return isa<tensor::ExtractOp>(user) && isa<GenericOp>(user->getParentOp());
  };
  if (tensor.use_empty() || !llvm::all_of(tensor.getUsers(), alwaysReads))
    return std::nullopt;
  Operation *op = tensor.getDefiningOp();
  auto first = cast<tensor::ExtractOp>(*tensor.user_begin());
  for (auto [index, each] : llvm::enumerate(first.getIndices())) {
    Pick pick{static_cast<unsigned>(index), each};
    if (getTensorType(tensor).getDimSize(pick.axis) != 1 &&
        pick.place.getParentBlock() == op->getBlock() &&
        llvm::all_of(tensor.getUsers(), [&](Operation *user) {
          return cast<tensor::ExtractOp>(user).getIndices()[pick.axis] ==
                 pick.place;
        }))
      return pick;
  }
  return std::nullopt;
}

Value Narrower::buildPicked(ImplicitLocOpBuilder &b, Value tensor, Pick pick) {
  Sizes sizes = getSizes(b, tensor);
  sizes[pick.axis] = b.getIndexAttr(1);
  if (tensor.getDefiningOp<tensor::EmptyOp>())
    return buildEmpty(b, sizes, getElementTypeOrSelf(tensor));
  if (Value filling = getFilling(tensor))
    return buildIndexed(b, sizes, {}, [&](ValueRange) { return filling; });
  Value copy = buildIndexed(b, sizes, {}, [&](ValueRange) {
    SmallVector<Value> at;
    for (unsigned axis : llvm::seq(sizes.size()))
      at.push_back(axis == pick.axis ? pick.place : buildPosition(b, axis));
    return tensor::ExtractOp::create(b, tensor, at);
  });
  copies[copy.getDefiningOp()] = pick.axis;
  return copy;
}

Value Narrower::narrowGeneric(ImplicitLocOpBuilder &b, GenericOp op,
                              Pick pick) {
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  AffineExpr loop = maps.back().getResult(pick.axis);
  unsigned number = cast<AffineDimExpr>(loop).getPosition();
  auto isPlain = [&](AffineMap map) {
    std::optional<unsigned> axis = map.getResultPosition(loop);
    return !(axis ? map.dropResult(*axis) : map).isFunctionOfDim(number);
  };
  // A bad index is an error in the other rows too.
  if (!llvm::all_of(maps, isPlain) || op.walk([](cf::AssertOp) {
                                          return WalkResult::interrupt();
                                        }).wasInterrupted())
    return nullptr;

  SmallVector<Value> operands = op->getOperands();
  for (auto [operand, map] : llvm::zip_equal(operands, maps))
    if (std::optional<unsigned> axis = map.getResultPosition(loop))
      operand = buildPicked(b, operand, {*axis, pick.place});
  Operation *narrow = b.clone(*op);
  narrow->setOperands(operands);
  narrow->getResult(0).setType(operands.back().getType());
  narrow->walk([&](linalg::IndexOp index) {
    if (index.getDim() == number)
      index.replaceAllUsesWith(pick.place);
  });
  return narrow->getResult(0);
}

Value Narrower::narrowReshape(ImplicitLocOpBuilder &b, tensor::ReshapeOp op,
                              Pick pick) {
  Sizes from = getSizes(b, op.getSource()), to = getSizes(b, op);
  if (from.size() <= pick.axis ||
      !std::equal(to.begin(), to.begin() + pick.axis + 1, from.begin(),
                  isSameSize))
    return nullptr;
  to[pick.axis] = b.getIndexAttr(1);
  return buildReshape(b, buildPicked(b, op.getSource(), pick), to);
}

void Narrower::narrow(Operation *op) {
  Value result = op->getResult(0);
  std::optional<Pick> pick = findPick(result);
  IRRewriter rewriter(op);
  if (!pick || failed(moveValueDefinitions(rewriter, pick->place, op)))
    return;
  ImplicitLocOpBuilder b(op->getLoc(), op);
  Value narrow = isa<GenericOp>(op)
                     ? narrowGeneric(b, cast<GenericOp>(op), *pick)
                     : narrowReshape(b, cast<tensor::ReshapeOp>(op), *pick);
  if (!narrow)
    return;
  for (Operation *user : llvm::make_early_inc_range(result.getUsers())) {
    Operation *reader = user->getParentOp();
    if (auto copy = copies.find(reader);
        copy != copies.end() && copy->second == pick->axis) {
      reader->getResult(0).replaceAllUsesWith(narrow);
      copies.erase(copy);
      reader->erase();
    } else {
      user->setOperand(0, narrow);
      user->setOperand(1 + pick->axis, buildIndex(b, 0));
    }
  }
  op->erase();
}

namespace {
struct NarrowToSlicesPass
    : qdq::impl::NarrowToSlicesPassBase<NarrowToSlicesPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      if (isa<GenericOp, tensor::ReshapeOp>(op) &&
          !origins.lookup(op->getResult(0)).isConstant)
        ops.push_back(op);
    });
    Narrower narrower;
    for (Operation *op : llvm::reverse(ops))
      narrower.narrow(op);
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal())
        simplifyTensorCode(function);
  }
};
} // namespace
