//===- FormKernels.cpp - Outlines each group of ops once ------------------===//

#include "Grouping.h"
#include "qdq/Codegen/Common/Passes.h"
#include "qdq/Utils/LinalgBuilders.h"
#include "qdq/Utils/Scatter.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_FORMKERNELSPASS
#include "qdq/Codegen/Common/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// Builds the function for one group.
class KernelOutliner {
public:
  KernelOutliner(const Grouping &grouping, Location loc)
      : grouping(grouping),
        kernel(func::FuncOp::create(
            loc, "kernel", FunctionType::get(loc.getContext(), {}, {}))),
        b(OpBuilder::atBlockEnd(kernel.addEntryBlock())) {}

  /// Clones `op`, after whatever it reads that has no buffer.
  void add(Operation *op);
  /// Adds the arguments that receive `results`, and returns the function.
  func::FuncOp finish(ValueRange results, ValueRange destinations);

  ArrayRef<Value> getOperands() const { return operands; }

private:
  void provide(Value value);
  Value addArgument(Value value);

  const Grouping &grouping;
  func::FuncOp kernel;
  OpBuilder b;
  IRMapping clones;
  SmallVector<Value> operands;
};

/// The distinct kernels of a module.
class KernelTable {
public:
  explicit KernelTable(ModuleOp module) : symbols(module) {}

  /// Takes `kernel`; returns it, or an equal one that replaces it.
  func::FuncOp intern(func::FuncOp kernel, Step::Kind kind);

private:
  SymbolTable symbols;
  DenseMap<Type, SmallVector<func::FuncOp>> byType;
  unsigned count = 0;
};
} // namespace

Value KernelOutliner::addArgument(Value value) {
  operands.push_back(value);
  return kernel.front().addArgument(value.getType(), value.getLoc());
}

void KernelOutliner::provide(Value value) {
  if (clones.contains(value))
    return;
  Operation *op = value.getDefiningOp();
  bool isScalarConstant = isa_and_present<arith::ConstantOp>(op) &&
                          !isa<TensorType>(value.getType());
  if (isScalarConstant || isa_and_present<tensor::EmptyOp>(op) ||
      grouping.inlined.contains(op))
    add(op);
  else
    clones.map(value, addArgument(value));
}

void KernelOutliner::add(Operation *op) {
  // The tensor that a scatter updates is its destination, and so comes last.
  ValueRange last = op->getOperands().take_back(isScatter(op));
  for (Value operand : op->getOperands().drop_back(last.size()))
    provide(operand);
  visitUsedValuesDefinedAbove(op->getRegions(),
                              [&](OpOperand *use) { provide(use->get()); });
  for (Value operand : last)
    provide(operand);
  // A module's name would keep equal kernels apart.
  b.clone(*op, clones)->removeDiscardableAttr(kModuleAttrName);
}

func::FuncOp KernelOutliner::finish(ValueRange results,
                                    ValueRange destinations) {
  for (Value destination : destinations)
    addArgument(destination);
  func::ReturnOp::create(
      b, kernel.getLoc(),
      llvm::map_to_vector(results, [&](Value v) { return clones.lookup(v); }));
  kernel.setType(
      b.getFunctionType(kernel.front().getArgumentTypes(), results.getTypes()));
  kernel.setPrivate();
  return kernel;
}

func::FuncOp KernelTable::intern(func::FuncOp kernel, Step::Kind kind) {
  SmallVector<func::FuncOp> &candidates = byType[kernel.getFunctionType()];
  for (func::FuncOp known : candidates) {
    if (OperationEquivalence::isRegionEquivalentTo(
            &known.getBody(), &kernel.getBody(),
            OperationEquivalence::IgnoreLocations)) {
      kernel.erase();
      return known;
    }
  }
  StringRef name = kind == Step::Kind::Contraction ? "contraction"
                   : kind == Step::Kind::Attention ? "attention"
                   : kind == Step::Kind::Scatter   ? "scatter"
                   : kind == Step::Kind::Rows      ? "rows"
                                                   : "elementwise";
  kernel.setName((name + "_" + Twine(count++)).str());
  symbols.insert(kernel);
  return candidates.emplace_back(kernel);
}

/// Appends the call of a group's kernel to `block`, and redirects the readers.
static void outline(const Step &step, const Grouping &grouping, Block &block,
                    Operation *marker, KernelTable &kernels) {
  Location loc = step.ops.front()->getLoc();
  KernelOutliner outliner(grouping, loc);
  SmallVector<Value> results, destinations;
  auto isOutside = [&](OpOperand &use) {
    return !llvm::is_contained(step.ops, use.getOwner());
  };
  ImplicitLocOpBuilder b(loc, marker);
  for (Operation *op : step.ops) {
    Value result = op->getResult(0);
    if (llvm::none_of(result.getUses(), isOutside))
      continue;
    results.push_back(result);
    if (step.kind == Step::Kind::Scatter)
      continue;
    RankedTensorType type = getTensorType(result);
    destinations.push_back(tensor::EmptyOp::create(
        b, getSizes(b, result), type.getElementType(), type.getEncoding()));
  }
  for (Operation *op : step.ops)
    outliner.add(op);

  func::FuncOp kernel =
      kernels.intern(outliner.finish(results, destinations), step.kind);
  b.setInsertionPointToEnd(&block);
  auto call = func::CallOp::create(b, kernel, outliner.getOperands());
  call->setDiscardableAttr(kDestinationsAttrName, b.getUnitAttr());
  if (step.kind == Step::Kind::Scatter)
    call->setDiscardableAttr(kInPlaceAttrName, b.getUnitAttr());
  setGPU(call, getGPU(step.ops.front()));
  for (auto [result, replacement] : llvm::zip_equal(results, call.getResults()))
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
    if (step.kind == Step::Kind::Other)
      step.ops.front()->moveBefore(&block, block.end());
    else
      outline(step, grouping, block, marker, kernels);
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
      if (function.isPublic() && function.getBody().hasOneBlock())
        formKernels(function.front(), kernels);
  }
};
} // namespace
