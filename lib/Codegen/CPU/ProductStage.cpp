//===- ProductStage.cpp - The epilogue of a product -----------------------===//

#include "Product.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;
using linalg::GenericOp;

/// Whether `map` has the two loops as neighboring axes, or else neither. In the
/// first case the same has to hold for what `tensor` is computed from.
static bool readsAsOneLoop(Value tensor, AffineMap map, unsigned outer,
                           unsigned inner);

static bool treatsAsOneLoop(GenericOp op, unsigned outer, unsigned inner,
                            OpOperand *skipped) {
  auto needsPlace = [&](linalg::IndexOp index) {
    return index.getDim() == outer || index.getDim() == inner
               ? WalkResult::interrupt()
               : WalkResult::advance();
  };
  return !op.walk(needsPlace).wasInterrupted() &&
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return &operand == skipped ||
                  readsAsOneLoop(operand.get(),
                                 op.getMatchingIndexingMap(&operand), outer,
                                 inner);
         });
}

static bool readsAsOneLoop(Value tensor, AffineMap map, unsigned outer,
                           unsigned inner) {
  if (!map.isFunctionOfDim(outer) && !map.isFunctionOfDim(inner))
    return true;
  std::optional<unsigned> axis =
      map.getResultPosition(getAffineDimExpr(outer, map.getContext()));
  if (!axis || !map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      map.getResultPosition(getAffineDimExpr(inner, map.getContext())) !=
          *axis + 1)
    return false;
  auto op = tensor.getDefiningOp<GenericOp>();
  return !op || op->hasAttr(kLoopsAttrName) ||
         (op.getIndexingMapsArray().back().isIdentity() &&
          treatsAsOneLoop(op, *axis, *axis + 1, nullptr));
}

/// An image's rows are short, and each run of them costs the epilogue a new
/// start.
static bool canWrapRows(HostKernel &k, ArrayRef<GenericOp> members,
                        ArrayRef<unsigned> rowLoops) {
  ArrayRef<unsigned> pair = rowLoops.take_back(2);
  auto isUnit = [&](unsigned loop) {
    return k.getLoopSize(members.front(), loop).getConstant() == 1;
  };
  return pair.size() == 2 && llvm::none_of(pair, isUnit) &&
         llvm::all_of(members, [&](GenericOp member) {
           ArrayRef<int64_t> own = getStageLoops(member);
           const auto *outer = llvm::find(own, pair[0]),
                      *inner = llvm::find(own, pair[1]);
           std::optional<TiledContraction> product = matchContraction(member);
           return outer != own.end() && inner != own.end() &&
                  treatsAsOneLoop(member, outer - own.begin(),
                                  inner - own.begin(),
                                  product ? product->lhs.values : nullptr);
         });
}

ProductStage::ProductStage(HostKernel &kernel, ArrayRef<GenericOp> members)
    : k(kernel), members(members) {
  for (GenericOp member : members)
    if (matchContraction(member))
      products.emplace_back(k, member);
}

void ProductStage::run(const ProductTask &task, Value lookahead) {
  Product &first = products.front();
  Index firstColumn = task.strip * kStripColumns;
  k.forRange(task.rows.count, kChunkRows, [&](Index offset) {
    Rows chunk = task.rows;
    chunk.first = chunk.first + offset;
    chunk.count = (chunk.count - offset).min(kChunkRows);
    chunk.slot = offset;
    for (Product &product : products)
      product.multiply(task, chunk);

    auto finish = [&](const VectorStep &step, ArrayRef<Value> point,
                      Index slot) {
      LaneEmitter lanes(k, {step.start, step.mask, {}});
      lanes.setPoint(point, first.loops.columnLoop);
      Product *product = products.data();
      for (GenericOp member : members) {
        if (member.isAllParallelLoops()) {
          lanes.define(member, lanes.compute(member));
          continue;
        }
        Value sums = product++->readSums(lanes, task, chunk, slot,
                                         step.start - firstColumn);
        Lanes initial = lanes.read(member, *member.getDpsInitOperand(0));
        lanes.define(member,
                     lanes.apply(matchCombiner(member), {sums, initial}));
      }
    };
    // The rows are the inner loop, so a column's scale and bias stay in
    // registers.
    chunk.wraps = canWrapRows(k, members, chunk.loops);
    k.forEachRun(chunk, [&](const Rows &run) {
      k.forEachVector(firstColumn,
                      first.numColumns.min(firstColumn + kStripColumns),
                      first.numColumns, [&](const VectorStep &step) {
                        k.forEachRow(
                            run,
                            [&](ArrayRef<Value> point, Index slot) {
                              finish(step, point, slot);
                            },
                            lookahead);
                      });
    });
  });
}
