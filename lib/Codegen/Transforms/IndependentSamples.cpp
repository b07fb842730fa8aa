//===- IndependentSamples.cpp - Batches that may run in parts -------------===//
//
// An axis whose size is a multiple of the batch's is a *sample axis*: it has
// equally many elements of each sample, one sample after the other. A tensor
// without one is the same for all samples. Each op has to keep that so.
//
//===----------------------------------------------------------------------===//

#include "qdq/Builders/Sizes.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/Transforms/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"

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
  bool readsOwnSample(GenericOp op, std::optional<unsigned> loop, Value size);

  DenseMap<Value, Dependence> numbers;
  DenseMap<Value, SampleAxis> axes;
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
  if (!noteSizes(op) || axes.contains(op) != axes.contains(op.getSource()))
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

/// Whether the body uses the position along `loop`, of that `size`, for all
/// reads of samples and for nothing else.
bool SampleAnalysis::readsOwnSample(GenericOp op, std::optional<unsigned> loop,
                                    Value size) {
  auto isPosition = [&](Value index) {
    auto position = index.getDefiningOp<linalg::IndexOp>();
    return position && loop == position.getDim();
  };
  auto isSound = [&](OpOperand &use) {
    auto read = dyn_cast<tensor::ExtractOp>(use.getOwner());
    auto found = read ? axes.find(read.getTensor()) : axes.end();
    if (found != axes.end() && use.getOperandNumber() == 0)
      return found->second.size == size &&
             isPosition(read.getIndices()[found->second.axis]);
    if (isPosition(use.get()))
      return found != axes.end() &&
             use.getOperandNumber() == found->second.axis + 1;
    return !varies(use.get()) && !axes.contains(use.get());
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
    if (axes.contains(start) != loop.has_value())
      return false;
    if (loop)
      axes.insert({result, axes.lookup(start)});
  }
  return readsOwnSample(op, loop, size);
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
             !found->second.size;
    });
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
