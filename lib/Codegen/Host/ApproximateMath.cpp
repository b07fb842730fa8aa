//===- ApproximateMath.cpp - Polynomials for the common functions ---------===//

#include "qdq/Codegen/Host/Passes.h"

#include "qdq/Codegen/Emit/Approximations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qdq::host {
#define GEN_PASS_DEF_APPROXIMATEMATHPASS
#include "qdq/Codegen/Host/Passes.h.inc"
} // namespace mlir::qdq::host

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

/// LLVM would round such a result lane by lane on x86, and otherwise on Arm.
template <typename Op>
static LogicalResult widenBFloat16(Op op, PatternRewriter &rewriter) {
  auto type = dyn_cast<VectorType>(op.getType());
  if (!type || !type.getElementType().isBF16())
    return rewriter.notifyMatchFailure(op, "is not on vectors of bf16");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Type wide = type.clone(b.getF32Type());
  Value lhs = arith::ExtFOp::create(b, wide, op.getLhs());
  Value result =
      Op::create(b, lhs, arith::ExtFOp::create(b, wide, op.getRhs()));
  rewriter.replaceOpWithNewOp<arith::TruncFOp>(op, type, result);
  return success();
}

/// Beside a constant, as in ReLU, one instruction passes NaN on instead of
/// three.
template <typename ExtremeOp, arith::CmpFPredicate IsBeyond>
static LogicalResult limitByComparing(ExtremeOp op, PatternRewriter &rewriter) {
  APFloat limit(0.0);
  if (!matchPattern(op.getRhs(), m_ConstantFloat(&limit)) || limit.isNaN())
    return rewriter.notifyMatchFailure(op, "has no constant number");
  Value beyond = arith::CmpFOp::create(rewriter, op.getLoc(), IsBeyond,
                                       op.getLhs(), op.getRhs());
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, beyond, op.getRhs(),
                                               op.getLhs());
  return success();
}

/// Rounds as it converts to an integer: `fptosi(clamp(roundeven(x) + z))`
/// becomes `lrint(clamp(x, least - z, most - z)) + z`, for an integer `z`.
static LogicalResult roundWhileConverting(arith::FPToSIOp op,
                                          PatternRewriter &rewriter) {
  std::optional<qdq::ClampedRounding> code = qdq::ClampedRounding::match(op);
  if (!code || !isa<VectorType>(op.getType()))
    return rewriter.notifyMatchFailure(op, "is no vector of codes");
  auto [x, offset, least, most] = *code;

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  for (auto [isWithin, limit] : {std::pair<arith::CmpFPredicate, Value>(
                                     arith::CmpFPredicate::OGT, least),
                                 {arith::CmpFPredicate::OLT, most}}) {
    Value end = offset ? arith::SubFOp::create(b, limit, offset) : limit;
    x = arith::SelectOp::create(b, arith::CmpFOp::create(b, isWithin, x, end),
                                x, end);
  }
  Value whole = LLVM::CallIntrinsicOp::create(b, op.getType(),
                                              b.getStringAttr("llvm.lrint"), x)
                    .getResult(0);
  rewriter.replaceOp(
      op, offset
              ? arith::AddIOp::create(
                    b, whole, arith::FPToSIOp::create(b, op.getType(), offset))
              : whole);
  return success();
}

namespace {
struct ApproximateMathPass
    : qdq::host::impl::ApproximateMathPassBase<ApproximateMathPass> {
  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet set(context);
    qdq::populateMathApproximations(set);
    // Conversions of bf16 would call functions that not every system has.
    arith::populateExpandBFloat16Patterns(set);
    set.add(roundToBFloat16, /*benefit=*/2);
    set.add(widenBFloat16<arith::AddFOp>).add(widenBFloat16<arith::SubFOp>);
    set.add(widenBFloat16<arith::MulFOp>).add(widenBFloat16<arith::DivFOp>);
    set.add(limitByComparing<arith::MaximumFOp, arith::CmpFPredicate::OLT>);
    set.add(limitByComparing<arith::MinimumFOp, arith::CmpFPredicate::OGT>);
    set.add(roundWhileConverting);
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
