//===- LowerToLinalg.cpp - Leaves only upstream dialects ------------------===//

#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_LOWERTOLINALGPASS
#include "qdq/Conversion/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

static WalkResult inlineAutocast(AutocastOp op) {
  if (std::optional<Type> dtype = op.getDtype())
    return emitError(op.getLoc())
           << "cannot lower a region that autocasts to " << *dtype
           << describeModule(op) << "; run the model without autocast";
  IRRewriter rewriter(op);
  Operation *yield = op.getBody()->getTerminator();
  rewriter.inlineBlockBefore(op.getBody(), op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
  return WalkResult::advance();
}

/// Upstream tools could not parse the attribute's type.
static void dropDevices(Operation *op) {
  op->removeDiscardableAttr(kDeviceAttrName);
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function)
    return;
  auto name = StringAttr::get(op->getContext(), kDeviceAttrName);
  for (unsigned index : llvm::seq(function.getNumArguments()))
    function.removeArgAttr(index, name);
  for (unsigned index : llvm::seq(function.getNumResults()))
    function.removeResultAttr(index, name);
}

namespace {
struct LowerToLinalgPass : qdq::impl::LowerToLinalgPassBase<LowerToLinalgPass> {
  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet set(context);
    populateQDQToLinalgPatterns(set);
    patterns = std::move(set);
    return success();
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk(inlineAutocast).wasInterrupted())
      return signalPassFailure();
    lowerAtenToLinalg(module);
    walkAndApplyPatterns(module, patterns);
    module.walk(dropDevices);
  }

  FrozenRewritePatternSet patterns;
};
} // namespace
