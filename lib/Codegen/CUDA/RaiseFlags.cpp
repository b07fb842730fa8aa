//===- RaiseFlags.cpp - Searches for NaN without a reduction --------------===//

#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/IR/Softmax.h"
#include "qdq/Codegen/Transforms/FreeReduction.h"
#include "qdq/Codegen/Transforms/GpuBuilder.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_RAISEFLAGSPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// If the reshape that `reduction` reads regroups only reduced axes at the end,
/// makes it read the source, whose kernel it can then join.
static void skipReshape(ImplicitLocOpBuilder &b, FreeReduction &reduction) {
  auto reshape = reduction.input.getDefiningOp<tensor::ReshapeOp>();
  if (!reshape)
    return;
  Sizes from = getSizes(b, reshape.getSource()), to = getSizes(b, reshape);
  size_t numKept =
      std::mismatch(from.begin(), from.end(), to.begin(), to.end(), isSameSize)
          .first -
      from.begin();
  SmallVector<AffineExpr> axes(
      b.getMultiDimIdentityMap(from.size()).getResults().take_front(numKept));
  for (size_t axis : llvm::seq(numKept, to.size())) {
    if (!isOneInteger(to[axis]) && reduction.toResult.isFunctionOfDim(axis))
      return;
    axes.push_back(b.getAffineConstantExpr(0));
  }
  reduction.input = reshape.getSource();
  reduction.toResult =
      reduction.toResult.replaceDimsAndSymbols(axes, {}, from.size(), 0);
}

/// Turns `max(terms) < limit` into `!any(terms >= limit)`. That is how rows
/// with NaN or infinity are found, so few threads ever have to set a flag.
static void raiseFlags(GenericOp reader) {
  auto matchMaximum = [](Value tensor) {
    std::optional<FreeReduction> found =
        FreeReduction::match(tensor.getDefiningOp<GenericOp>());
    return found && getGPU(found->op) &&
                   isa<arith::MaxSIOp>(matchCombiner(found->op)) &&
                   isZeroInteger(found->start) && tensor.hasOneUse()
               ? found
               : std::nullopt;
  };
  if (reader.getNumDpsInputs() != 1 || !reader.isAllParallelLoops() ||
      !reader.getRegionInputArgs()[0].hasOneUse())
    return;
  BlockArgument greatest = reader.getRegionInputArgs()[0];
  auto comparison = dyn_cast<arith::CmpIOp>(*greatest.user_begin());
  std::optional<FreeReduction> reduction = matchMaximum(reader.getInputs()[0]);
  // The bits of f32's infinity.
  constexpr int64_t kLeastLimit = 0x7F800000;
  int64_t limit =
      comparison ? getConstantIntValue(comparison.getRhs()).value_or(0) : 0;
  if (!reduction || limit < kLeastLimit ||
      comparison.getPredicate() != arith::CmpIPredicate::slt)
    return;
  // Flash attention knows such rows by their sums.
  if (Softmax::match(reduction->input))
    return;
  if (std::optional<FreeReduction> inner = matchMaximum(reduction->input);
      inner &&
      llvm::hasSingleElement(reduction->op.getBody()->without_terminator())) {
    inner->toResult = reduction->toResult.compose(inner->toResult);
    reduction = inner;
  }

  // Where the first reduction was, so that it can join the input's kernel.
  cuda::GpuBuilder b(reduction->op);
  skipReshape(b, *reduction);
  Value cleared = cuda::buildUniformTensor(
      b, getSizes(b, reader.getInputs()[0]), buildNumber(b, b.getI1Type(), 0));
  Value flags = buildAccumulation(
      b,
      IndexedTensor{reduction->input,
                    b.getMultiDimIdentityMap(reduction->toResult.getNumDims())},
      {cleared, reduction->toResult}, [&](ValueRange x) {
        Value term = reduction->buildTerm(b, x[0]);
        return arith::OrIOp::create(
            b, x[1],
            arith::CmpIOp::create(b, arith::CmpIPredicate::sge, term,
                                  buildNumber(b, term.getType(), limit)));
      });
  flags.getDefiningOp()->setDiscardableAttr(kFlagsAttrName, b.getUnitAttr());
  reader->setOperand(0, flags);
  greatest.setType(b.getI1Type());
  b.setInsertionPoint(comparison);
  comparison.replaceAllUsesWith(
      arith::XOrIOp::create(b, greatest, buildNumber(b, b.getI1Type(), 1))
          .getResult());
  comparison.erase();
}

namespace {
struct RaiseFlagsPass : cuda::impl::RaiseFlagsPassBase<RaiseFlagsPass> {
  void runOnOperation() override {
    OriginAnalysis origins(getOperation());
    // Only a call of an entry clears flags, and not its loops or the loading.
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (GenericOp op : function.getOps<GenericOp>())
        if (function.isPublic() && !origins.lookup(op.getResult(0)).isConstant)
          raiseFlags(op);
    eraseDeadOps(getOperation());
  }
};
} // namespace
