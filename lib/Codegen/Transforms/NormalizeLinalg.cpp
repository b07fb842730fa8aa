//===- NormalizeLinalg.cpp - Down to the ops that kernels take ------------===//

#include "Normalize.h"
#include "qdq/Builders/DTypes.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Builders/LinalgPrecision.h"
#include "qdq/Builders/Scatter.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_NORMALIZELINALGPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

//===----------------------------------------------------------------------===//
// What kernels can hold
//===----------------------------------------------------------------------===//

static LogicalResult refuse(Operation *op, const Twine &reason) {
  return emitError(op->getLoc())
         << "cannot generate code for '" << op->getName() << "'"
         << describeModule(op) << ": " << reason;
}

static bool isScalar(Type type) { return type.isSignlessIntOrIndexOrFloat(); }

static bool isScalarArithmetic(Operation *op) {
  return isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) &&
         op->getNumResults() == 1 && isScalar(op->getResult(0).getType());
}

static bool changesSignOfByte(Operation *op) {
  return isa<UnrealizedConversionCastOp>(op) && op->getNumOperands() == 1 &&
         op->getNumResults() == 1 && op->getOperand(0).getType().isInteger(8) &&
         op->getResult(0).getType().isInteger(8);
}

static bool isSupportedTensor(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && getRuntimeDType(tensor.getElementType()) &&
         !tensor.getEncoding();
}

static bool isScalarLoop(Operation *op) {
  auto loop = dyn_cast<scf::ForOp>(op);
  return loop && loop.getInductionVar().getType().isIndex() &&
         isOneInteger(loop.getStep()) && !loop.getUnsignedCmp() &&
         llvm::all_of(loop.getResultTypes(), isScalar);
}

/// `write` is the one op of a scatter that changes its tensor.
static LogicalResult verifyBody(Block &body, Operation *write = nullptr) {
  WalkResult walk = body.walk([&](Operation *inner) -> WalkResult {
    if (inner == write || isScalarArithmetic(inner) ||
        changesSignOfByte(inner) || isScalarLoop(inner) ||
        isa<linalg::IndexOp, linalg::YieldOp, tensor::ExtractOp, cf::AssertOp,
            scf::IfOp, scf::YieldOp>(inner))
      return WalkResult::advance();
    return refuse(inner, "a kernel cannot hold it");
  });
  return failure(walk.wasInterrupted());
}

static LogicalResult verifyGeneric(GenericOp op) {
  if (!op.hasPureTensorSemantics() || op.getNumResults() != 1)
    return refuse(op, "it needs to have one tensor result");
  AffineMap resultMap = op.getIndexingMapsArray().back();
  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray()))
    if (!resultMap.isProjectedPermutation(/*allowZeroInResults=*/true) ||
        resultMap.isFunctionOfDim(loop) != linalg::isParallelIterator(iterator))
      return refuse(op, "its result needs one axis per parallel loop");
  for (auto [index, size] : llvm::zip_equal(
           resultMap.getResults(), getTensorType(op.getResult(0)).getShape()))
    if (isa<AffineConstantExpr>(index) && size != 1)
      return refuse(op, "it writes only a part of its result");
  if (!op.isAllParallelLoops() && !matchCombiner(op))
    return refuse(op, "it is no sum, product, extreme or bitwise reduction");
  return verifyBody(*op.getBody());
}

static LogicalResult verifyTopLevelOp(Operation *op) {
  for (Type type : op->getResultTypes())
    if (!isScalar(type) && !isSupportedTensor(type))
      return refuse(op, "its result has a type that the runtime lacks");
  if (auto generic = dyn_cast<GenericOp>(op))
    return verifyGeneric(generic);
  if (std::optional<ScatterNest> nest = ScatterNest::match(op))
    return verifyBody(*nest->loops.back().getBody(), nest->write);
  if (isa<func::CallOp>(op) && !op->hasAttr(kDestinationsAttrName))
    return refuse(op, "the callee is neither inlined nor a fallback");
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op);
      reshape && !listsSizes(reshape.getShape()))
    return refuse(op, "its sizes have to follow from those of the inputs");
  auto isShape = [](OpOperand &use) {
    return isa<tensor::ReshapeOp>(use.getOwner()) &&
           use.getOperandNumber() == 1;
  };
  if (isScalarArithmetic(op) ||
      (isa<tensor::FromElementsOp>(op) &&
       llvm::all_of(op->getUses(), isShape)) ||
      (isa<tensor::DimOp>(op) && cast<tensor::DimOp>(op).getConstantIndex()) ||
      isa<arith::ConstantOp, cf::AssertOp, func::CallOp, func::ReturnOp,
          ml_program::GlobalLoadConstOp, ml_program::GlobalLoadOp,
          ml_program::GlobalStoreOp, tensor::EmptyOp, tensor::ReshapeOp,
          kernel::RepeatOp, kernel::BranchOp, TransferOp>(op))
    return success();
  if (isa<tensor::ExtractOp>(op))
    return refuse(op, "a size, an offset or a check depends on its result, but "
                      "may depend only on the sizes of the inputs");
  return refuse(op, "it is not linalg on tensors");
}

static LogicalResult verifySignature(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return refuse(function,
                  "it has several blocks; lift them to scf.if and scf.for");
  auto isSupportedArgument = [&](Type type) {
    return isSupportedTensor(type) ||
           (isScalar(type) && function->hasAttr(kBodyAttrName));
  };
  if (!llvm::all_of(function.getArgumentTypes(), isSupportedArgument) ||
      !llvm::all_of(function.getResultTypes(), isSupportedTensor))
    return refuse(function, "its arguments and results have to be ranked "
                            "tensors of the usual number types");
  return success();
}

//===----------------------------------------------------------------------===//
// Rewrites
//===----------------------------------------------------------------------===//

/// As a matmul, for which there are kernels.
static void expandConvolution(ConvolutionRole op) {
  std::optional<Convolution> conv = op.getConvolution();
  if (!conv)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  ConvolutionShape shape = completeShape(b, op, *conv);
  auto rank = static_cast<int64_t>(shape.resultSizes.size());
  Value sums = buildConvolution(
      b, shape, {conv->inputOrder.buildStandard(b, conv->input->get(), rank)},
      {conv->weightOrder.buildStandard(b, conv->weight->get(),
                                       rank + !shape.hasBatch())},
      promote(getFloatType(op->getResult(0)), b.getF32Type()));
  op->getResult(0).replaceAllUsesWith(buildFromOrderedSums(b, op, *conv, sums));
  op->erase();
}

static void expandIndexArithmetic(affine::AffineApplyOp op) {
  IRRewriter rewriter(op);
  if (auto results = affine::expandAffineMap(rewriter, op.getLoc(), op.getMap(),
                                             op.getMapOperands()))
    rewriter.replaceOp(op, *results);
}

static void generalizeLinalgOps(RewriterBase &rewriter, func::FuncOp function) {
  function.walk(expandConvolution);
  function.walk([&](linalg::SoftmaxOp op) {
    rewriter.setInsertionPoint(op);
    FailureOr<SmallVector<Value>> parts = op.decomposeOperation(rewriter);
    if (succeeded(parts))
      rewriter.replaceOp(op, *parts);
  });
  function.walk([&](linalg::LinalgOp op) {
    rewriter.setInsertionPoint(op);
    if (!isa<GenericOp>(op))
      (void)linalg::generalizeNamedOp(rewriter, op);
  });
}

/// A 16-bit sum stops growing after a few hundred elements, so it is kept in
/// f32.
static void widenAccumulator(GenericOp op) {
  if (!op.hasPureTensorSemantics() || op.getNumResults() != 1 ||
      op.isAllParallelLoops())
    return;
  Value result = op.getResult(0);
  Type type = getTensorType(result).getElementType();
  if (!isHalf(type))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  OpOperand *init = op.getDpsInitOperand(0);
  Sizes sizes = getSizes(b, init->get());
  auto castTensor = [&](Value tensor, Type elementType) {
    return buildElementwise(b, sizes, tensor, [&](ValueRange x) {
      return buildCast(b, x[0], elementType);
    });
  };
  init->set(castTensor(init->get(), b.getF32Type()));
  computeInF32(op);
  b.setInsertionPointAfter(op);
  Value rounded = castTensor(result, type);
  result.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
}

/// A read of a global that cannot change has no effect, and so can move.
static void purifyLoads(RewriterBase &rewriter, func::FuncOp function,
                        SymbolTableCollection &symbols) {
  function.walk([&](Operation *op) {
    if (!isa<ml_program::GlobalLoadOp, ml_program::GlobalLoadConstOp>(op))
      return;
    auto name = op->getAttrOfType<SymbolRefAttr>("global");
    auto global =
        symbols.lookupNearestSymbolFrom<ml_program::GlobalOp>(op, name);
    if (global.getIsMutable())
      return;
    rewriter.setInsertionPoint(op);
    if (auto value = dyn_cast_if_present<ElementsAttr>(global.getValueAttr()))
      rewriter.replaceOpWithNewOp<arith::ConstantOp>(op, value);
    else
      rewriter.replaceOpWithNewOp<ml_program::GlobalLoadConstOp>(
          op, global.getType(), name);
  });
}

/// Such as the indices beside the maxima of torch-mlir's softmax.
static void eraseUnusedResults(func::FuncOp function) {
  SmallVector<Operation *> ops;
  function.walk([&](GenericOp op) {
    if (op.getNumResults() > 1)
      ops.push_back(op);
  });
  RewritePatternSet patterns(function.getContext());
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  (void)applyOpPatternsGreedily(
      ops, std::move(patterns),
      GreedyRewriteConfig().setStrictness(
          GreedyRewriteStrictness::ExistingAndNewOps));
}

static void traceSizes(RewriterBase &rewriter, func::FuncOp function) {
  function.walk([&](tensor::DimOp op) {
    std::optional<int64_t> axis = op.getConstantIndex();
    auto type = dyn_cast<RankedTensorType>(op.getSource().getType());
    if (!axis || !type || *axis < 0 || *axis >= type.getRank())
      return;
    // Outside any body, since a kernel gets its sizes as arguments.
    ImplicitLocOpBuilder b(op.getLoc(),
                           function.front().findAncestorOpInBlock(*op));
    rewriter.replaceOp(op, buildIndex(b, getSize(b, op.getSource(), *axis)));
  });
}

void qdq::simplifyTensorCode(func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  RewritePatternSet patterns(function.getContext());
  cf::AssertOp::getCanonicalizationPatterns(patterns, function.getContext());
  (void)applyPatternsGreedily(function, std::move(patterns));
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);

  DenseSet<Value> asserted;
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (isa<GenericOp>(op) || isScatter(&op) ? op.use_empty()
                                             : isOpTriviallyDead(&op))
      op.erase();
  for (auto op : llvm::make_early_inc_range(function.getOps<cf::AssertOp>()))
    if (!asserted.insert(op.getArg()).second)
      op.erase();
}

namespace {
struct NormalizeLinalgPass
    : qdq::impl::NormalizeLinalgPassBase<NormalizeLinalgPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    SymbolTableCollection symbols;
    for (auto global : getOperation().getOps<ml_program::GlobalOp>()) {
      if (global.getIsMutable() &&
          !isa_and_present<DenseElementsAttr>(global.getValueAttr())) {
        (void)refuse(global, "it is mutable, but has no first value");
        return signalPassFailure();
      }
    }
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() &&
          failed(normalize(rewriter, function, symbols)))
        return signalPassFailure();
  }

  static LogicalResult normalize(RewriterBase &rewriter, func::FuncOp function,
                                 SymbolTableCollection &symbols) {
    if (failed(verifySignature(function)))
      return failure();
    generalizeLinalgOps(rewriter, function);
    eraseUnusedResults(function);
    function.walk(expandIndexArithmetic);
    function.walk(widenAccumulator);
    purifyLoads(rewriter, function, symbols);
    // Equal sizes have to be one value before reshapes compare them.
    traceSizes(rewriter, function);
    simplifyTensorCode(function);
    generalizeTensorOps(function);
    traceSizes(rewriter, function);
    sinkScalarReads(function);
    for (Operation &op : function.front())
      if (!isOpTriviallyDead(&op) && failed(verifyTopLevelOp(&op)))
        return failure();
    insertSizeChecks(function);
    simplifyTensorCode(function);
    return success();
  }
};
} // namespace
