//===- HoistConstants.cpp - Work that is done once, at load time ----------===//

#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_HOISTCONSTANTSPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

static int64_t countBits(Value value) {
  auto type = dyn_cast<RankedTensorType>(value.getType());
  if (!type || !type.hasStaticShape())
    return 0;
  return type.getNumElements() * (type.getElementType().isIndex()
                                      ? IndexType::kInternalStorageBitWidth
                                      : type.getElementTypeBitWidth());
}

static bool isWorthKeeping(Operation *any) {
  if (!isa<GenericOp, TransferOp>(any) ||
      !getTensorType(any->getResult(0)).hasStaticShape())
    return false;
  auto op = dyn_cast<GenericOp>(any);
  if (!op || op->hasAttr(kRepacksAttrName) || op->hasAttr(kStoredAttrName))
    return true;
  if (isView(op) || op->hasAttr(kDequantizesAttrName))
    return false;
  int64_t inputBits = 0;
  for (const Read &read : getReads(op))
    inputBits += countBits(read.tensor);
  return !op.isAllParallelLoops() || countBits(op.getResult(0)) <= inputBits;
}

/// Finds the results to hoist, and erases nothing yet.
static SmallVector<Value> findResults(func::FuncOp function,
                                      const OriginAnalysis &origins) {
  SmallVector<Value> results;
  DenseSet<Operation *> staying;
  for (Operation &op : llvm::reverse(function.front())) {
    bool isConstant =
        op.getNumResults() == 1 && origins.lookup(op.getResult(0)).isConstant;
    bool isNeeded = llvm::any_of(op.getUsers(), [&](Operation *user) {
      return staying.contains(function.front().findAncestorOpInBlock(*user));
    });
    if (isConstant && isNeeded && isWorthKeeping(&op))
      results.push_back(op.getResult(0));
    else if (!isConstant || isNeeded)
      staying.insert(&op);
  }
  return llvm::to_vector(llvm::reverse(results));
}

func::ReturnOp qdq::addInitializer(SymbolTable &symbols,
                                   ArrayRef<Value> results) {
  Operation *module = symbols.getOp();
  auto initializer =
      func::FuncOp::create(module->getLoc(), qdqrt::kInitializerSymbol,
                           FunctionType::get(module->getContext(), {}, {}));
  symbols.insert(initializer);
  return cloneComputation(results, initializer);
}

namespace {
struct HoistConstantsPass
    : qdq::impl::HoistConstantsPassBase<HoistConstantsPass> {
  void runOnOperation() override;
};
} // namespace

void HoistConstantsPass::runOnOperation() {
  ModuleOp module = getOperation();
  SymbolTable symbols(module);
  if (Operation *taken = symbols.lookup(qdqrt::kInitializerSymbol)) {
    emitError(taken->getLoc()) << "the name '" << qdqrt::kInitializerSymbol
                               << "' is reserved for the initializer";
    return signalPassFailure();
  }
  OriginAnalysis origins(module);
  SmallVector<Value> results;
  for (auto function : module.getOps<func::FuncOp>())
    if (!function.isExternal())
      llvm::append_range(results, findResults(function, origins));

  IRRewriter rewriter(&getContext());
  func::ReturnOp end = addInitializer(symbols, results);
  Operation *initializer = end->getParentOp();

  DenseMap<Value, SymbolRefAttr> names;
  for (auto [result, clone] : llvm::zip_equal(results, end.getOperands())) {
    SymbolRefAttr &name = names[clone];
    if (!name) {
      rewriter.clearInsertionPoint();
      auto global = ml_program::GlobalOp::create(
          rewriter, result.getLoc(),
          "hoisted_" + std::to_string(names.size() - 1), result.getType(),
          /*is_mutable=*/true, Attribute(), rewriter.getStringAttr("private"));
      name = SymbolRefAttr::get(
          symbols.insert(global, initializer->getIterator()));
      rewriter.setInsertionPoint(end);
      ml_program::GlobalStoreOp::create(rewriter, result.getLoc(), name, clone);
    }
    rewriter.setInsertionPoint(result.getDefiningOp());
    setGPU(rewriter.replaceOpWithNewOp<ml_program::GlobalLoadOp>(
               result.getDefiningOp(), result.getType(), name),
           getGPU(clone));
  }
  end.getOperandsMutable().clear();

  eraseDeadOps(module);
}
