//===- FoldBatchNorm.cpp - One multiply-add after an integer sum ----------===//

#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/IR/Generics.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_FOLDBATCHNORMPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// The op of an f32 `tensor`, if it maps `numInputs` inputs elementwise, the
/// first in its own layout. `describe` gets matchers for their elements, by
/// number, and returns the pattern of the result.
template <typename Describe>
static GenericOp matchElementwise(Value tensor, int64_t numInputs,
                                  Describe describe) {
  auto op = tensor.getDefiningOp<GenericOp>();
  if (!op || op.getNumDpsInputs() != numInputs || !op.isAllParallelLoops() ||
      !getElementTypeOrSelf(tensor).isF32() ||
      !op.getIndexingMapsArray().front().isIdentity() ||
      !op.getIndexingMapsArray().back().isIdentity())
    return nullptr;
  Block *body = op.getBody();
  auto input = [&](unsigned number) {
    return matchers::m_Val(body->getArgument(number));
  };
  return matchPattern(body->getTerminator()->getOperand(0), describe(input))
             ? op
             : nullptr;
}

static IndexedTensor getInput(GenericOp op, unsigned number) {
  return {op.getInputs()[number], op.getIndexingMapsArray()[number]};
}

/// `fma(x, gain, shift)`.
static GenericOp matchNorm(Value tensor) {
  return matchElementwise(tensor, 3, [](auto input) {
    return m_Op<math::FmaOp>(input(0), input(1), input(2));
  });
}

/// `x + bias`.
static GenericOp matchBias(Value tensor) {
  return matchElementwise(tensor, 2, [](auto input) {
    return m_Op<arith::AddFOp>(input(0), input(1));
  });
}

/// `sitofp(sum) * (inputScale * weightScale)`.
static GenericOp matchRescaling(Value tensor) {
  return matchElementwise(tensor, 3, [](auto input) {
    return m_Op<arith::MulFOp>(m_Op<arith::SIToFPOp>(input(0)),
                               m_Op<arith::MulFOp>(input(1), input(2)));
  });
}

static void foldNorm(GenericOp norm, const OriginAnalysis &origins) {
  IndexedTensor gain = getInput(norm, 1), shift = getInput(norm, 2);
  auto isPerChannel = [&](IndexedTensor operand) {
    return operand.map == gain.map && operand.map.getNumResults() == 1 &&
           operand.map.isProjectedPermutation() &&
           origins.lookup(operand.tensor).isConstant;
  };
  SmallVector<GenericOp> biases;
  Value x = norm.getInputs()[0];
  for (GenericOp bias; x.hasOneUse() && (bias = matchBias(x)) &&
                       isPerChannel(getInput(bias, 1));
       x = bias.getInputs()[0])
    biases.push_back(bias);
  GenericOp rescaling = x.hasOneUse() ? matchRescaling(x) : nullptr;
  if (!rescaling || !isPerChannel(gain) || !isPerChannel(shift) ||
      !isPerChannel(getInput(rescaling, 2)))
    return;

  ImplicitLocOpBuilder b(norm.getLoc(), norm);
  // Each new op is placed, and named, as the norm is.
  auto likeNorm = [&](Value result) {
    result.getDefiningOp()->setDiscardableAttrs(
        norm->getDiscardableAttrDictionary());
    return result;
  };
  Sizes channels = getSizes(b, gain.tensor);
  for (GenericOp bias : biases)
    shift.tensor = likeNorm(buildElementwise(
        b, channels, {bias.getInputs()[1], gain.tensor, shift.tensor},
        [&](ValueRange v) {
          return math::FmaOp::create(b, v[0], v[1], v[2]);
        }));
  gain.tensor = likeNorm(buildElementwise(
      b, channels, {rescaling.getInputs()[2], gain.tensor},
      [&](ValueRange v) { return arith::MulFOp::create(b, v[0], v[1]); }));
  norm.getResult(0).replaceAllUsesWith(likeNorm(buildIndexed(
      b, getSizes(b, norm.getResult(0)),
      {getInput(rescaling, 0), getInput(rescaling, 1), gain, shift},
      [&](ValueRange v) {
        Value scale = arith::MulFOp::create(b, v[1], v[2]);
        return math::FmaOp::create(
            b, arith::SIToFPOp::create(b, scale.getType(), v[0]), scale, v[3]);
      })));
}

namespace {
struct FoldBatchNormPass : qdq::impl::FoldBatchNormPassBase<FoldBatchNormPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    getOperation().walk([&](GenericOp op) {
      if (op.getNumResults() == 1 && matchNorm(op.getResult(0)))
        foldNorm(op, origins);
    });
    eraseDeadOps(getOperation());
  }
};
} // namespace
