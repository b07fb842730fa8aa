//===- LowerToLinalg.cpp - Leaves only upstream dialects ------------------===//

#include "qdq/Builders/Slices.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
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
           << describeModule(op) << "; run qdq-autocast first";
  IRRewriter rewriter(op);
  Operation *yield = op.getBody()->getTerminator();
  rewriter.inlineBlockBefore(op.getBody(), op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
  return WalkResult::advance();
}

static OpPassManager getTosaPipeline() {
  OpPassManager pm(ModuleOp::getOperationName());
  // The lowerings crash on a result that is less static than it could be.
  pm.addNestedPass<func::FuncOp>(tosa::createTosaInferShapesPass());
  pm.addNestedPass<func::FuncOp>(tosa::createTosaToLinalgNamed());
  pm.addNestedPass<func::FuncOp>(tosa::createTosaToLinalg());
  pm.addPass(createTosaToTensorPass());
  pm.addPass(createTosaToArithPass());
  return pm;
}

static bool holdsTosa(ModuleOp module) {
  auto check = [](tosa::TosaOp) { return WalkResult::interrupt(); };
  return module.walk(check).wasInterrupted();
}

/// Upstream's lowerings of `tosa` take a rank for granted.
static WalkResult refuseUnranked(tosa::TosaOp op) {
  for (Value value : llvm::concat<Value>(ValueRange(op->getOperands()),
                                         ValueRange(op->getResults())))
    if (isa<UnrankedTensorType>(value.getType()))
      return emitError(op.getLoc())
             << "cannot lower '" << op->getName() << "'" << describeModule(op)
             << ": " << value.getType()
             << " has no rank; state the shapes, or run tosa-infer-shapes "
                "first";
  return WalkResult::advance();
}

/// Upstream tools could not parse a device, and need no marks on casts.
static void dropAttributes(Operation *op, bool keepsSignature) {
  op->removeDiscardableAttr(kDeviceAttrName);
  op->removeDiscardableAttr(kImplicitCastAttrName);
  // These would keep equal kernels apart.
  op->removeDiscardableAttr(kLayerAttrName);
  op->removeDiscardableAttr(kSkippedAttrName);
  auto function = dyn_cast<FunctionOpInterface>(op);
  if (!function || keepsSignature)
    return;
  auto name = StringAttr::get(op->getContext(), kDeviceAttrName);
  for (unsigned index : llvm::seq(function.getNumArguments()))
    function.removeArgAttr(index, name);
  for (unsigned index : llvm::seq(function.getNumResults()))
    function.removeResultAttr(index, name);
}

namespace {
struct LowerToLinalgPass : qdq::impl::LowerToLinalgPassBase<LowerToLinalgPass> {
  using Base::Base;

  LogicalResult initialize(MLIRContext *context) override {
    RewritePatternSet set(context);
    populateQDQToLinalgPatterns(set, keepDevices);
    linalg::populateElementwiseToLinalgConversionPatterns(set);
    patterns = std::move(set);
    return success();
  }

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    getTosaPipeline().getDependentDialects(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk(refuseUnranked).wasInterrupted() ||
        module.walk(inlineAutocast).wasInterrupted())
      return signalPassFailure();
    lowerAtenToLinalg(module);
    walkAndApplyPatterns(module, patterns);
    module.walk([&](Operation *op) { dropAttributes(op, keepDevices); });
    if (!holdsTosa(module))
      return;
    OpPassManager pm = getTosaPipeline();
    if (failed(runPipeline(pm, module)))
      return signalPassFailure();
    eraseDeadOps(module);
  }

  FrozenRewritePatternSet patterns;
};
} // namespace
