//===- ApproximateMath.cpp - Polynomials for the common functions ---------===//

#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Common/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_APPROXIMATEMATHPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;

/// Upstream's expansion chooses NaN among 16-bit values, which LLVM then does
/// lane by lane.
static LogicalResult roundToBFloat16(arith::TruncFOp op,
                                     PatternRewriter &rewriter) {
  auto type = dyn_cast<VectorType>(op.getIn().getType());
  if (!type || !type.getElementType().isF32() || op.getRoundingmodeAttr() ||
      !getElementTypeOrSelf(op.getType()).isBF16())
    return rewriter.notifyMatchFailure(op, "is not a vector from f32 to bf16");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value bits =
      arith::BitcastOp::create(b, type.clone(b.getI32Type()), op.getIn());
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), bits.getType(), value);
  };
  Value isOdd = arith::AndIOp::create(
      b, arith::ShRUIOp::create(b, bits, number(16)), number(1));
  Value rounded = arith::AddIOp::create(
      b, bits, arith::AddIOp::create(b, isOdd, number(0x7FFF)));
  Value isNaN = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, op.getIn(),
                                      op.getIn());
  Value quiet = arith::OrIOp::create(b, bits, number(0x400000));
  Value upper = arith::ShRUIOp::create(
      b, arith::SelectOp::create(b, isNaN, quiet, rounded), number(16));
  rewriter.replaceOpWithNewOp<arith::BitcastOp>(
      op, op.getType(),
      arith::TruncIOp::create(b, type.clone(b.getI16Type()), upper));
  return success();
}

namespace {
struct ApproximateMathPass
    : qdq::cpu::impl::ApproximateMathPassBase<ApproximateMathPass> {
  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet set(context);
    qdq::populateMathApproximations(set);
    // Conversions of bf16 would call functions that not every system has.
    arith::populateExpandBFloat16Patterns(set);
    set.add(roundToBFloat16, /*benefit=*/2);
    patterns = std::move(set);
    return success();
  }

  void runOnOperation() override {
    if (failed(applyPatternsGreedily(getOperation(), patterns)))
      signalPassFailure();
  }

  FrozenRewritePatternSet patterns;
};
} // namespace
