//===- FormKernels.cpp - Outlines each group of ops once ------------------===//

#include "KernelOutliner.h"
#include "qdq/Codegen/Transforms/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// The distinct kernels of a module.
class KernelTable {
public:
  explicit KernelTable(ModuleOp module) : symbols(module) {}

  /// Takes `function`; returns it, or an equal one that replaces it.
  kernel::FuncOp intern(kernel::FuncOp function);

private:
  SymbolTable symbols;
  DenseMap<std::pair<Type, Attribute>, SmallVector<kernel::FuncOp>>
      byTypeAndGPU;
  unsigned count = 0;
};
} // namespace

static StringRef nameKernel(kernel::FuncOp function) {
  Operation *stage = function.getMainStage();
  auto rows = dyn_cast<kernel::RowsOp>(stage);
  return rows && !rows.hasReductions() ? "elementwise"
                                       : stage->getName().stripDialect();
}

kernel::FuncOp KernelTable::intern(kernel::FuncOp function) {
  SmallVector<kernel::FuncOp> &candidates =
      byTypeAndGPU[{function.getFunctionType(), getGPU(function)}];
  for (kernel::FuncOp known : candidates) {
    if (OperationEquivalence::isRegionEquivalentTo(
            &known.getBody(), &function.getBody(),
            OperationEquivalence::IgnoreLocations)) {
      function.erase();
      return known;
    }
  }
  function.setName((nameKernel(function) + "_" + Twine(count++)).str());
  symbols.insert(function);
  return candidates.emplace_back(function);
}

/// Appends the launch of a step's kernel to `block`, and redirects the readers.
/// The destinations go before `marker`.
static void launch(const Step &step, const Grouping &grouping, Block &block,
                   Operation *marker, KernelTable &kernels) {
  SmallVector<Operation *> ops = step.getOps();
  bool isInPlace = step.stages.front().kind == Stage::Kind::Scatter;
  SmallVector<Value> results, destinations;
  auto isOutside = [&](OpOperand &use) {
    return !llvm::is_contained(ops, use.getOwner());
  };
  // A GPU's stages hand their results on in memory, but for those of attention.
  DenseSet<Operation *> handedOn;
  ArrayRef<Stage> stages = step.isAttention ? ArrayRef<Stage>() : step.stages;
  for (const Stage &stage : llvm::concat<const Stage>(step.prologue, stages))
    for (Operation *op : stage.ops)
      if (getGPU(op) && llvm::any_of(op->getUsers(), [&](Operation *user) {
            return !llvm::is_contained(stage.ops, user);
          }))
        handedOn.insert(op);
  ImplicitLocOpBuilder b(step.stages.front().ops.front()->getLoc(), marker);
  for (Operation *op : ops) {
    Value result = op->getResult(0);
    if (llvm::none_of(result.getUses(), isOutside) && !handedOn.contains(op))
      continue;
    results.push_back(result);
    RankedTensorType type = getTensorType(result);
    destinations.push_back(isInPlace
                               ? op->getOperands().back()
                               : tensor::EmptyOp::create(b, getSizes(b, result),
                                                         type.getElementType(),
                                                         type.getEncoding()));
  }
  if (results.empty())
    return;

  auto [function, inputs] =
      outlineKernel(step, grouping, results, destinations);
  b.setInsertionPointToEnd(&block);
  auto op = kernel::LaunchOp::create(b, ValueRange(results).getTypes(),
                                     kernels.intern(function).getName(),
                                     isInPlace, inputs, destinations);
  setGPU(op, getGPU(ops.front()));
  for (auto [result, replacement] : llvm::zip_equal(results, op.getResults()))
    result.replaceUsesWithIf(replacement, isOutside);
}

static void formKernels(Block &block, KernelTable &kernels) {
  Grouping grouping = groupOps(block);
  // Each step moves to the end in turn. What is in no step stays in front, so
  // all sizes are known and checked before the first kernel runs.
  Operation *marker = block.getTerminator()->clone();
  marker->setOperands({});
  block.push_back(marker);
  for (const Step &step : grouping.steps) {
    if (step.other)
      step.other->moveBefore(&block, block.end());
    else
      launch(step, grouping, block, marker, kernels);
  }
  marker->erase();
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isa<linalg::GenericOp>(op) || isScatter(&op) || isOpTriviallyDead(&op))
      op.erase();
}

namespace {
struct FormKernelsPass : qdq::impl::FormKernelsPassBase<FormKernelsPass> {
  void runOnOperation() override {
    KernelTable kernels(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if ((function.isPublic() || function->hasAttr(kBodyAttrName)) &&
          function.getBody().hasOneBlock())
        formKernels(function.front(), kernels);
  }
};
} // namespace
