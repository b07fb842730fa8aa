//===- Scatter.cpp - Loops that update a tensor in order ------------------===//

#include "qdq/Builders/Scatter.h"

#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;

std::optional<ScatterNest> ScatterNest::match(Operation *op) {
  ScatterNest nest;
  Value carried;
  while (auto loop = dyn_cast_if_present<scf::ForOp>(op)) {
    if (loop.getNumResults() != 1 || !isa<RankedTensorType>(loop.getType(0)) ||
        !loop.getInductionVar().getType().isIndex() ||
        !isZeroInteger(loop.getLowerBound()) || !isOneInteger(loop.getStep()))
      return std::nullopt;
    if (carried &&
        (loop.getInitArgs()[0] != carried || loop->getPrevNode() ||
         !nest.loops[0].isDefinedOutsideOfLoop(loop.getUpperBound())))
      return std::nullopt;
    nest.loops.push_back(loop);
    carried = loop.getRegionIterArg(0);
    op = loop.getBody()->getTerminator()->getPrevNode();
    if (loop.getYieldedValues()[0].getDefiningOp() != op)
      return std::nullopt;
  }
  nest.write = dyn_cast_if_present<tensor::InsertOp>(op);
  if (!nest.write || nest.getCarried() != carried)
    return std::nullopt;
  // The tensor is updated in place, so no older state of it may be read.
  for (scf::ForOp outer : llvm::drop_end(nest.loops))
    if (!outer.getRegionIterArg(0).hasOneUse())
      return std::nullopt;
  return nest;
}

bool ScatterNest::isIndependent(unsigned loop) const {
  Value position = scf::ForOp(loops[loop]).getInductionVar();
  ValueRange place = tensor::InsertOp(write).getIndices();
  return llvm::any_of(llvm::seq(place.size()), [&](size_t axis) {
    return place[axis] == position &&
           llvm::all_of(getCarried().getUsers(), [&](Operation *user) {
             auto read = dyn_cast<tensor::ExtractOp>(user);
             return !read || read.getIndices()[axis] == position;
           });
  });
}

Value qdq::buildScatter(ImplicitLocOpBuilder &b, Value init,
                        ArrayRef<OpFoldResult> lengths,
                        function_ref<SmallVector<Value>(ValueRange)> locate,
                        function_ref<Value(ValueRange, Value)> update) {
  SmallVector<Value> ends = llvm::map_to_vector(
      lengths, [&](OpFoldResult length) { return buildIndex(b, length); });
  Value one = buildIndex(b, 1);
  if (ends.empty())
    ends.push_back(one);
  SmallVector<Value> zeros(ends.size(), buildIndex(b, 0)),
      ones(ends.size(), one);
  // It builds with `b` itself, and so do the callbacks.
  return scf::buildLoopNest(
             b, b.getLoc(), zeros, ends, ones, init,
             [&](OpBuilder &, Location, ValueRange point,
                 ValueRange carried) -> scf::ValueVector {
               point = point.take_front(lengths.size());
               SmallVector<Value> place = locate(point);
               Value element = update(
                   point, tensor::ExtractOp::create(b, carried[0], place));
               return {tensor::InsertOp::create(b, element, carried[0], place)};
             })
      .results[0];
}
