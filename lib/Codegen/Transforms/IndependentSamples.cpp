//===- IndependentSamples.cpp - Batches that may run in parts -------------===//
//
// An axis whose size is a multiple of the batch's is a *sample axis*: it has
// equally many elements of each sample, one sample after the other. A tensor
// without one is the same for all samples. Each op has to keep that so.
//
// A *place* is the number of a sample in its batch, as in `x[arange(n), y]`.
// It differs in a part of the batch, so it may only serve to read that sample.
//
//===----------------------------------------------------------------------===//

#include "qdq/Builders/Sizes.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/Transforms/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_MARKINDEPENDENTSAMPLESPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

namespace {
/// How a number depends on the size of the batch.
enum class Dependence : uint8_t { None, Equal, Multiple, Other };

struct SampleAxis {
  unsigned axis;
  /// Null where that is the size of the batch itself.
  Value size;
};

class SampleAnalysis {
public:
  bool areIndependent(func::FuncOp function);

private:
  bool visit(Operation &op);
  Dependence getDependence(Value number);
  bool varies(Value number) {
    return getDependence(number) != Dependence::None;
  }
  /// Of a tensor that is made with the sizes of its choice.
  bool noteSizes(Value tensor);
  bool visitReshape(tensor::ReshapeOp op);
  bool visitGeneric(GenericOp op);
  void notePlaces(GenericOp op, unsigned loop, Value size);
  bool isSettled(Operation *op);
  bool readsOwnSample(GenericOp op, Value size);
  void noteEquality(cf::AssertOp op);

  DenseMap<Value, Dependence> numbers;
  DenseMap<Value, SampleAxis> axes;
  /// Numbers, and tensors that have each sample's for all its elements.
  DenseSet<Value> places;
};
} // namespace

static bool computesNumbers(Operation *op) {
  return isa<tensor::FromElementsOp>(op) ||
         isa<arith::ArithDialect, math::MathDialect>(op->getDialect());
}

Dependence SampleAnalysis::getDependence(Value number) {
  Operation *op = number.getDefiningOp();
  if (auto query = dyn_cast_if_present<tensor::DimOp>(op)) {
    if (!isa<BlockArgument>(query.getSource()) || !query.getConstantIndex())
      return Dependence::Other;
    return query.getConstantIndex() == 0 ? Dependence::Equal : Dependence::None;
  }
  if (!op || !computesNumbers(op))
    return Dependence::None;
  if (auto known = numbers.find(number); known != numbers.end())
    return known->second;
  auto varying = llvm::filter_to_vector(
      op->getOperands(), [&](Value each) { return varies(each); });
  Dependence found = varying.empty() ? Dependence::None : Dependence::Other;
  if (isa<arith::MulIOp>(op) && varying.size() == 1 &&
      getDependence(varying[0]) != Dependence::Other)
    found = Dependence::Multiple;
  return numbers[number] = found;
}

bool SampleAnalysis::noteSizes(Value tensor) {
  ImplicitLocOpBuilder b(tensor.getLoc(), tensor.getContext());
  b.setInsertionPointAfterValue(tensor);
  for (auto [axis, size] : llvm::enumerate(getSizes(b, tensor))) {
    auto value = dyn_cast<Value>(size);
    Dependence dependence = value ? getDependence(value) : Dependence::None;
    if (dependence == Dependence::None)
      continue;
    SampleAxis found{static_cast<unsigned>(axis),
                     dependence == Dependence::Equal ? nullptr : value};
    if (dependence == Dependence::Other || !axes.insert({tensor, found}).second)
      return false;
  }
  return true;
}

bool SampleAnalysis::visitReshape(tensor::ReshapeOp op) {
  if (places.contains(op.getSource()) || !noteSizes(op) ||
      axes.contains(op) != axes.contains(op.getSource()))
    return false;
  if (!axes.contains(op))
    return true;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto getOuterSizes = [&](Value tensor) {
    Sizes sizes = getSizes(b, tensor);
    sizes.truncate(axes.at(tensor).axis);
    llvm::erase_if(sizes, isOneInteger);
    return sizes;
  };
  return llvm::equal(getOuterSizes(op), getOuterSizes(op.getSource()),
                     isSameSize);
}

/// The place that `condition` tests for being negative, which none is.
static Value matchNegativeTest(Value condition) {
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  return test && test.getPredicate() == arith::CmpIPredicate::slt &&
                 matchPattern(test.getRhs(), m_Zero())
             ? test.getLhs()
             : nullptr;
}

/// Along a multiple of the batch, a position serves only as an index itself.
void SampleAnalysis::notePlaces(GenericOp op, unsigned loop, Value size) {
  for (OpOperand &operand : op->getOpOperands())
    if (places.contains(operand.get()))
      places.insert(op.getMatchingBlockArgument(&operand));
  op.getBody()->walk([&](linalg::IndexOp position) {
    if (position.getDim() == loop)
      places.insert(position);
  });
  if (size)
    return;
  for (Operation &inner : *op.getBody()) {
    if (auto cast = dyn_cast<arith::IndexCastOp>(inner);
        cast && places.contains(cast.getIn()) &&
        (cast.getType().isIndex() || cast.getType().isInteger(64)))
      places.insert(cast);
    if (auto choice = dyn_cast<arith::SelectOp>(inner);
        choice && places.contains(choice.getFalseValue()) &&
        places.contains(matchNegativeTest(choice.getCondition())))
      places.insert(choice);
    if (isa<arith::CmpIOp>(inner) && isSettled(&inner))
      numbers[inner.getResult(0)] = Dependence::None;
    if (isa<linalg::YieldOp>(inner) && op.getNumResults() == 1 &&
        op.getIndexingMapsArray().back().isIdentity() &&
        places.contains(inner.getOperand(0)))
      places.insert(op.getResult(0));
  }
}

/// Whether `op` passes a place on, or is a part of an index's wrapping or of
/// its check, whose outcome is the same for all places.
bool SampleAnalysis::isSettled(Operation *op) {
  if (isa<linalg::YieldOp>(op))
    return places.contains(op->getParentOp()->getResult(0));
  if (auto test = dyn_cast<arith::CmpIOp>(op))
    return places.contains(matchNegativeTest(test)) ||
           (test.getPredicate() == arith::CmpIPredicate::ult &&
            places.contains(test.getLhs()) &&
            getDependence(test.getRhs()) == Dependence::Equal);
  if (isa<arith::AddIOp>(op))
    return llvm::all_of(op->getUses(), [&](OpOperand &use) {
      auto choice = dyn_cast<arith::SelectOp>(use.getOwner());
      return choice && use.getOperandNumber() == 1 && places.contains(choice);
    });
  return isa<arith::IndexCastOp, arith::SelectOp>(op) &&
         places.contains(op->getResult(0));
}

/// Whether the body uses its place along a loop of that `size` for all reads of
/// samples and for nothing else.
bool SampleAnalysis::readsOwnSample(GenericOp op, Value size) {
  auto isSound = [&](OpOperand &use) {
    auto read = dyn_cast<tensor::ExtractOp>(use.getOwner());
    auto found = read ? axes.find(read.getTensor()) : axes.end();
    if (found != axes.end() && use.getOperandNumber() == 0)
      return found->second.size == size && !places.contains(use.get()) &&
             places.contains(read.getIndices()[found->second.axis]);
    if (found != axes.end() && places.contains(use.get()))
      return use.getOperandNumber() == found->second.axis + 1;
    if (axes.contains(use.get()))
      return false;
    return (!places.contains(use.get()) && !varies(use.get())) ||
           (!size && isSettled(use.getOwner()));
  };
  return !op.getBody()
              ->walk([&](Operation *inner) {
                return llvm::all_of(inner->getOpOperands(), isSound)
                           ? WalkResult::advance()
                           : WalkResult::interrupt();
              })
              .wasInterrupted();
}

bool SampleAnalysis::visitGeneric(GenericOp op) {
  std::optional<unsigned> loop;
  Value size;
  if (auto own = axes.find(op.getOutputs()[0]); own != axes.end()) {
    auto position = dyn_cast<AffineDimExpr>(
        op.getMatchingIndexingMap(op.getDpsInitOperand(0))
            .getResult(own->second.axis));
    if (!position)
      return false;
    loop = position.getPosition();
    size = own->second.size;
  }
  for (OpOperand &operand : op->getOpOperands()) {
    if (varies(operand.get()))
      return false;
    auto found = axes.find(operand.get());
    for (auto [axis, index] :
         llvm::enumerate(op.getMatchingIndexingMap(&operand).getResults())) {
      bool isSampleAxis = found != axes.end() && found->second.axis == axis;
      if (isSampleAxis
              ? !loop || index != getAffineDimExpr(*loop, op.getContext())
              : loop && index.isFunctionOfDim(*loop))
        return false;
    }
  }
  for (auto [result, start] :
       llvm::zip_equal(op.getResults(), op.getOutputs())) {
    if (axes.contains(start) != loop.has_value() || places.contains(start))
      return false;
    if (loop)
      axes.insert({result, axes.lookup(start)});
  }
  if (loop)
    notePlaces(op, *loop, size);
  return readsOwnSample(op, size);
}

/// A size such as `n * length / n` is known by the check that it is `length`.
void SampleAnalysis::noteEquality(cf::AssertOp op) {
  auto test = op.getArg().getDefiningOp<arith::CmpIOp>();
  if (test && test.getPredicate() == arith::CmpIPredicate::eq &&
      getDependence(test.getLhs()) == Dependence::Other &&
      !varies(test.getRhs()))
    numbers[test.getLhs()] = Dependence::None;
}

bool SampleAnalysis::visit(Operation &op) {
  if (auto generic = dyn_cast<GenericOp>(op))
    return visitGeneric(generic);
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op))
    return visitReshape(reshape);
  if (isa<tensor::EmptyOp>(op))
    return noteSizes(op.getResult(0));
  if (isa<func::ReturnOp>(op))
    return llvm::all_of(op.getOperands(), [&](Value result) {
      auto found = axes.find(result);
      return found != axes.end() && found->second.axis == 0 &&
             !found->second.size && !places.contains(result);
    });
  if (auto check = dyn_cast<cf::AssertOp>(op))
    noteEquality(check);
  if (computesNumbers(&op))
    return llvm::none_of(op.getOperands(),
                         [&](Value each) { return axes.contains(each); });
  return isa<cf::AssertOp, ml_program::GlobalLoadConstOp, tensor::DimOp>(op);
}

bool SampleAnalysis::areIndependent(func::FuncOp function) {
  for (Value argument : function.getArguments()) {
    auto type = dyn_cast<RankedTensorType>(argument.getType());
    if (!type || type.getRank() == 0 || !type.isDynamicDim(0))
      return false;
    axes[argument] = {0, nullptr};
  }
  return function.getNumArguments() > 0 && function.getNumResults() > 0 &&
         llvm::all_of(function.front(),
                      [&](Operation &op) { return visit(op); });
}

namespace {
struct MarkIndependentSamplesPass
    : qdq::impl::MarkIndependentSamplesPassBase<MarkIndependentSamplesPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic() && !function.isExternal() &&
          SampleAnalysis().areIndependent(function))
        function->setDiscardableAttr(kIndependentSamplesAttrName,
                                     UnitAttr::get(&getContext()));
  }
};
} // namespace
