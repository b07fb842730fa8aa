//===- Softmax.cpp - The generic ops of a softmax -------------------------===//

#include "qdq/Codegen/IR/Softmax.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

static Value getYieldedElement(GenericOp op) {
  return op.getBody()->getTerminator()->getOperand(0);
}

static bool onlyCasts(GenericOp op) {
  Value element = getYieldedElement(op);
  while (
      isa_and_present<arith::ExtFOp, arith::TruncFOp>(element.getDefiningOp()))
    element = element.getDefiningOp()->getOperand(0);
  return op.isAllParallelLoops() && op.getNumDpsInputs() == 1 &&
         element == op.getRegionInputArgs()[0];
}

/// The reduction by one of `Combiners` that `op` has as its second input, if
/// that reduces its first.
template <typename... Combiners>
static GenericOp matchReductionOfInput(GenericOp op) {
  if (!op || op.getNumDpsInputs() != 2 || !op.isAllParallelLoops())
    return nullptr;
  auto reduction = op.getInputs()[1].getDefiningOp<GenericOp>();
  if (!reduction || reduction.getNumReductionLoops() != 1 ||
      reduction.getInputs() != op.getInputs().take_front() ||
      !isa_and_present<Combiners...>(matchCombiner(reduction)) ||
      !llvm::is_contained(matchCombiner(reduction)->getOperands(),
                          reduction.getRegionInputArgs()[0]))
    return nullptr;
  return reduction;
}

/// A row without any score may be shifted by 0, in place of its maximum.
static bool isShiftedExp(GenericOp op) {
  using matchers::m_Val;
  auto score = m_Val(op.getRegionInputArgs()[0]);
  auto max = m_Val(op.getRegionInputArgs()[1]);
  auto shiftsBy = [&](auto shift) {
    return matchPattern(getYieldedElement(op),
                        m_Op<math::ExpOp>(m_Op<arith::SubFOp>(score, shift)));
  };
  auto comparesToEmpty = [](arith::CmpFOp comparison) {
    return comparison.getPredicate() == arith::CmpFPredicate::OEQ;
  };
  return shiftsBy(max) ||
         (shiftsBy(
              m_Op<arith::SelectOp>(m_Op<arith::CmpFOp>(max, m_NegInfFloat()),
                                    m_AnyZeroFloat(), max)) &&
          llvm::all_of(op.getOps<arith::CmpFOp>(), comparesToEmpty));
}

static bool isLinearInFirstInput(GenericOp op) {
  Value first = op.getRegionInputArgs()[0];
  Operation *last = getYieldedElement(op).getDefiningOp();
  return first.hasOneUse() && *first.user_begin() == last &&
         !op.hasIndexSemantics() &&
         (isa<arith::MulFOp>(last) ||
          (isa<arith::DivFOp>(last) && last->getOperand(0) == first));
}

/// Whether `op` gives integers, also as floats.
static bool givesWholeNumbers(GenericOp op) {
  Value element = op && op.isAllParallelLoops() && op.getNumDpsInputs() > 0
                      ? getYieldedElement(op)
                      : nullptr;
  return element && (element.getType().isInteger() ||
                     element.getDefiningOp<arith::SIToFPOp>());
}

/// Whether the terms that `op` makes of finite `weights` grow with them.
static bool followsWeights(GenericOp op, GenericOp weights) {
  if (op == weights)
    return true;
  Operation *combiner = op ? matchCombiner(op) : nullptr;
  auto keepsOrder = [&](Operation &inner) {
    if (isa<arith::CmpFOp>(inner))
      return matchPattern(inner.getOperand(1), m_PosInfFloat());
    return &inner == combiner ||
           isa<math::AbsFOp, arith::BitcastOp, arith::ExtFOp, arith::TruncFOp,
               arith::SelectOp>(inner);
  };
  return op && op.getNumDpsInputs() == 1 &&
         llvm::all_of(op.getBody()->without_terminator(), keepsOrder) &&
         followsWeights(op.getInputs()[0].getDefiningOp<GenericOp>(), weights);
}

/// No weight is negative, so a minimum from 0 is that of any one of them.
static bool isExtremeFromZero(GenericOp op) {
  Value start = getFilling(op.getOutputs()[0]);
  return isa_and_present<arith::MaxSIOp, arith::MaximumFOp, arith::MinimumFOp>(
             matchCombiner(op)) &&
         start &&
         (matchPattern(start, m_Zero()) ||
          matchPattern(start, m_AnyZeroFloat()));
}

std::optional<Softmax> Softmax::match(Value weights) {
  Softmax found;
  found.normalize = lookThroughStages(weights).getDefiningOp<GenericOp>();
  while (givesWholeNumbers(found.normalize)) {
    found.isQuantized = true;
    found.normalize = found.normalize.getInputs()[0].getDefiningOp<GenericOp>();
  }
  while (found.normalize && onlyCasts(found.normalize)) {
    found.casts.push_back(found.normalize);
    found.normalize = found.normalize.getInputs()[0].getDefiningOp<GenericOp>();
  }
  found.sum = matchReductionOfInput<arith::AddFOp>(found.normalize);
  if (!found.sum || !isLinearInFirstInput(found.normalize))
    return std::nullopt;
  found.exp = found.sum.getInputs()[0].getDefiningOp<GenericOp>();
  found.max =
      matchReductionOfInput<arith::MaxNumFOp, arith::MaximumFOp>(found.exp);
  Value start = getFilling(found.sum.getOutputs()[0]);
  if (!found.max || !isShiftedExp(found.exp) || !start ||
      !start.getType().isF32() || !matchPattern(start, m_AnyZeroFloat()))
    return std::nullopt;
  found.scores = found.exp.getInputs()[0];
  return found;
}

bool Softmax::isAllOf(ArrayRef<GenericOp> members) const {
  auto isElementwise = [](GenericOp member) {
    return member.isAllParallelLoops() && getExchangeSpan(member) == 1;
  };
  auto belongsToQuantizer = [&](GenericOp member) {
    return isElementwise(member) ||
           (isExtremeFromZero(member) && followsWeights(member, normalize));
  };
  SmallVector<GenericOp> own = {max, exp, sum, normalize};
  members = members.drop_while(isElementwise);
  if (isQuantized)
    return llvm::equal(members.take_front(own.size()), own) &&
           llvm::all_of(members.drop_front(own.size()), belongsToQuantizer);
  llvm::append_range(own, llvm::reverse(casts));
  return llvm::equal(members, own);
}

std::optional<Masking> Masking::match(Value scores) {
  auto op = lookThroughStages(scores).getDefiningOp<GenericOp>();
  auto select = op ? op.getBody()
                         ->getTerminator()
                         ->getOperand(0)
                         .getDefiningOp<arith::SelectOp>()
                   : nullptr;
  auto mask = select ? dyn_cast<BlockArgument>(select.getCondition()) : nullptr;
  if (!mask || mask.getOwner() != op.getBody() ||
      !matchPattern(select.getFalseValue(), m_NegInfFloat()))
    return std::nullopt;
  OpOperand *operand = op.getMatchingOpOperand(mask);
  // A member could depend on the products.
  Operation *source = lookThroughStages(operand->get()).getDefiningOp();
  if (source && source->hasAttr(kLoopsAttrName))
    return std::nullopt;
  return Masking{op, operand, select.getTrueValue()};
}
