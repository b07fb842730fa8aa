//===- Loops.cpp - The loop nests that lowerings are made of --------------===//

#include "Loops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

static arith::AtomicRMWKind getReductionKind(Combiner combiner, Type type) {
  using Kind = arith::AtomicRMWKind;
  bool isFloat = isa<FloatType>(type);
  switch (combiner) {
  case Combiner::Sum:
    return isFloat ? Kind::addf : Kind::addi;
  case Combiner::Product:
    return isFloat ? Kind::mulf : Kind::muli;
  case Combiner::Maximum:
    return isFloat ? Kind::maximumf : Kind::maxs;
  case Combiner::Minimum:
    return isFloat ? Kind::minimumf : Kind::mins;
  }
  llvm_unreachable("unknown combiner");
}

Value aten::buildIdentity(ImplicitLocOpBuilder &b, Combiner combiner,
                          Type type) {
  return arith::getIdentityValue(getReductionKind(combiner, type), type, b,
                                 b.getLoc());
}

Value aten::buildCombined(ImplicitLocOpBuilder &b, Combiner combiner, Value x,
                          Value y) {
  return arith::getReductionOp(getReductionKind(combiner, x.getType()), b,
                               b.getLoc(), x, y);
}

Value aten::mapTensors(ImplicitLocOpBuilder &b, ValueRange tensors,
                       ElementFn element) {
  return buildElementwise(b, getSizes(b, tensors[0]), tensors, element);
}

Value aten::castTensor(ImplicitLocOpBuilder &b, Value tensor, Type type) {
  if (getTensorType(tensor).getElementType() == type)
    return tensor;
  return mapTensors(b, tensor,
                    [&](ValueRange x) { return buildCast(b, x[0], type); });
}

Value aten::reduceAxes(ImplicitLocOpBuilder &b, Value tensor,
                       ArrayRef<int64_t> axes, Combiner combiner) {
  if (axes.empty())
    return tensor;
  Type type = getTensorType(tensor).getElementType();
  return buildReduction(
      b, tensor, axes, buildIdentity(b, combiner, type),
      [&](ValueRange x) { return buildCombined(b, combiner, x[1], x[0]); });
}

Value aten::countElements(ImplicitLocOpBuilder &b, Value tensor,
                          ArrayRef<int64_t> axes) {
  Sizes sizes;
  for (int64_t axis : axes)
    sizes.push_back(getSize(b, tensor, axis));
  return buildCast(b, buildProduct(b, sizes),
                   getTensorType(tensor).getElementType());
}

Value aten::averageAxes(ImplicitLocOpBuilder &b, Value tensor,
                        ArrayRef<int64_t> axes) {
  Value count = countElements(b, tensor, axes);
  return mapTensors(
      b, reduceAxes(b, tensor, axes, Combiner::Sum),
      [&](ValueRange x) { return arith::DivFOp::create(b, x[0], count); });
}

Value aten::buildFold(ImplicitLocOpBuilder &b, ArrayRef<OpFoldResult> sizes,
                      ArrayRef<OpFoldResult> innerSizes, Combiner combiner,
                      Type type, function_ref<Value()> term) {
  AffineMap loops = b.getMultiDimIdentityMap(sizes.size() + innerSizes.size());
  // Nothing reads it; it gives the inner loops their lengths.
  IndexedTensor extent{buildEmpty(b, innerSizes, type),
                       loops.getSliceMap(sizes.size(), innerSizes.size())};
  IndexedTensor init{buildFilled(b, sizes, buildIdentity(b, combiner, type)),
                     loops.getSliceMap(0, sizes.size())};
  return buildAccumulation(b, extent, init, [&](ValueRange x) {
    return buildCombined(b, combiner, x[1], buildCast(b, term(), type));
  });
}

Value aten::isInRange(ImplicitLocOpBuilder &b, Value index, Value size) {
  // As an unsigned number, a negative index is too large.
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index, size);
}

Value aten::buildIf(ImplicitLocOpBuilder &b, Value condition,
                    function_ref<Value()> build, Value otherwise) {
  auto branch = scf::IfOp::create(b, otherwise.getType(), condition,
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  scf::YieldOp::create(b, buildCast(b, build(), otherwise.getType()));
  // A position can only be asked for in the body itself.
  for (auto position : llvm::make_early_inc_range(
           branch.thenBlock()->getOps<linalg::IndexOp>()))
    position->moveBefore(branch);
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, otherwise);
  return branch.getResult(0);
}

SmallVector<Value>
aten::buildLoop(ImplicitLocOpBuilder &b, Value begin, Value end,
                ValueRange initial,
                function_ref<SmallVector<Value>(Value, ValueRange)> step) {
  auto loop = scf::ForOp::create(b, begin, end, buildIndex(b, 1), initial);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  scf::YieldOp::create(b,
                       step(loop.getInductionVar(), loop.getRegionIterArgs()));
  return loop.getResults();
}

Value aten::buildStepParameter(ImplicitLocOpBuilder &b, int64_t number) {
  auto type = RankedTensorType::get({}, b.getI64Type());
  return arith::ConstantOp::create(b, DenseElementsAttr::get(type, number));
}
