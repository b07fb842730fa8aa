//===- OutlineControlFlow.cpp - Loops and branches around kernels ---------===//
//
// Each region becomes a function, which the later passes treat like a model of
// its own: its sizes follow from its arguments, and are checked when it starts.
//
//===----------------------------------------------------------------------===//

#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_OUTLINECONTROLFLOWPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
class ControlFlowOutliner {
public:
  explicit ControlFlowOutliner(ModuleOp module)
      : symbols(module), origins(module) {}

  LogicalResult outline(scf::ForOp loop);
  LogicalResult outline(scf::IfOp branch);

private:
  Value localize(OpBuilder &b, Value value, IRMapping &copies) const;
  SmallVector<Value> captureInputs(Operation *op) const;
  FlatSymbolRefAttr moveToFunction(Region &region, StringRef suffix,
                                   TypeRange leading, ValueRange inputs,
                                   ValueRange outputs);
  void replace(Operation *op, ImplicitLocOpBuilder &b, ValueRange results);

  SymbolTable symbols;
  OriginAnalysis origins;
  /// Kept, since the analysis would take a new value at the same address for
  /// one of theirs.
  SmallVector<OwningOpRef<Operation *>> replaced;
};
} // namespace

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

/// Only tensors pass from kernel to kernel, so a scalar travels as one.
static Value box(ImplicitLocOpBuilder &b, Value value) {
  if (isa<TensorType>(value.getType()))
    return value;
  return buildIndexed(b, {}, {}, [&](ValueRange) { return value; });
}

static Value unbox(ImplicitLocOpBuilder &b, Value value, Type type) {
  return isa<TensorType>(type)
             ? value
             : tensor::ExtractOp::create(b, value, ValueRange());
}

static void boxYields(Region &region) {
  Operation *end = region.front().getTerminator();
  ImplicitLocOpBuilder b(end->getLoc(), end);
  for (OpOperand &result : end->getOpOperands())
    result.set(box(b, result.get()));
}

/// Gives `argument` another type. Its readers get what `buildOld` makes of it.
static void retype(BlockArgument argument, Type type,
                   function_ref<Value(Type)> buildOld) {
  auto readers = llvm::to_vector(llvm::make_pointer_range(argument.getUses()));
  Type old = argument.getType();
  argument.setType(type);
  Value value = buildOld(old);
  for (OpOperand *reader : readers)
    reader->set(value);
}

/// It leaves the loop's operands, its results and its yield as they are.
static void unboxCarriedScalars(scf::ForOp loop) {
  auto b = ImplicitLocOpBuilder::atBlockBegin(loop.getLoc(), loop.getBody());
  for (BlockArgument carried : loop.getRegionIterArgs())
    if (!isa<TensorType>(carried.getType()))
      retype(carried, RankedTensorType::get({}, carried.getType()),
             [&](Type type) { return unbox(b, carried, type); });
}

/// Whether a scalar follows from elements of tensors, and not only from sizes.
static bool dependsOnData(Value scalar) {
  llvm::SmallSetVector<Value, 8> sources;
  sources.insert(scalar);
  for (size_t next = 0; next < sources.size(); ++next) {
    Operation *op = sources[next].getDefiningOp();
    auto argument = dyn_cast<BlockArgument>(sources[next]);
    auto loop = argument
                    ? dyn_cast<scf::ForOp>(argument.getOwner()->getParentOp())
                    : nullptr;
    if (isa_and_present<tensor::ExtractOp>(op))
      return true;
    if (loop)
      sources.insert_range(ValueRange{loop.getLowerBound(), loop.getStep()});
    else if (op && !isa<tensor::DimOp>(op))
      sources.insert_range(op->getOperands());
  }
  return false;
}

/// A kernel computes what depends on data, and the host reads its result.
static Value prepareForHost(ImplicitLocOpBuilder &b, Value scalar) {
  return dependsOnData(scalar) ? box(b, scalar) : scalar;
}

//===----------------------------------------------------------------------===//
// Bodies
//===----------------------------------------------------------------------===//

/// Copies the ops that a body does better to repeat: work on weights, which its
/// matmuls then pack at load time, and scalars.
Value ControlFlowOutliner::localize(OpBuilder &b, Value value,
                                    IRMapping &copies) const {
  Operation *op = value.getDefiningOp();
  bool isScalar = op && !isa<TensorType>(value.getType()) &&
                  !isa<tensor::DimOp>(op) && op->getNumRegions() == 0 &&
                  isMemoryEffectFree(op);
  // After lowering, a weight has a name only if it is an argument.
  Origin origin = origins.lookup(value);
  bool isFixed = origin.isWeight && !origin.weightName;
  if (!op || copies.contains(value) ||
      !(isScalar || isa<tensor::EmptyOp, tensor::FromElementsOp>(op) ||
        isFixed))
    return copies.lookupOrDefault(value);
  llvm::SetVector<Value> sources(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), sources);
  for (Value source : sources)
    localize(b, source, copies);
  b.clone(*op, copies);
  return copies.lookup(value);
}

/// What the regions of `op` still read from outside after that.
SmallVector<Value> ControlFlowOutliner::captureInputs(Operation *op) const {
  llvm::SetVector<Value> inputs;
  for (Region &region : op->getRegions()) {
    llvm::SetVector<Value> outside;
    getUsedValuesDefinedAbove(region, outside);
    OpBuilder b(&region.front().front());
    IRMapping copies;
    for (Value value : outside)
      replaceAllUsesInRegionWith(value, localize(b, value, copies), region);
    getUsedValuesDefinedAbove(region, inputs);
  }
  return inputs.takeVector();
}

/// The region's own arguments are the `leading` ones, and any for the outputs.
FlatSymbolRefAttr ControlFlowOutliner::moveToFunction(Region &region,
                                                      StringRef suffix,
                                                      TypeRange leading,
                                                      ValueRange inputs,
                                                      ValueRange outputs) {
  Location loc = region.getLoc();
  auto parent = region.getParentOfType<func::FuncOp>();
  Block &block = region.front();
  for (auto [number, input] : llvm::enumerate(inputs))
    replaceAllUsesInRegionWith(
        input,
        block.insertArgument(leading.size() + number, input.getType(), loc),
        region);
  if (block.getNumArguments() == leading.size() + inputs.size())
    for (Type type : outputs.getTypes())
      block.addArgument(type, loc);
  IRRewriter rewriter(block.getTerminator());
  rewriter.replaceOpWithNewOp<func::ReturnOp>(
      block.getTerminator(), block.getTerminator()->getOperands());

  auto body = func::FuncOp::create(
      loc, (parent.getName() + "_" + suffix).str(),
      rewriter.getFunctionType(block.getArgumentTypes(), outputs.getTypes()));
  body.setPrivate();
  body->setDiscardableAttr(kBodyAttrName, rewriter.getUnitAttr());
  body.getBody().takeBody(region);
  // Inner ones are outlined first, so each body follows its caller.
  return FlatSymbolRefAttr::get(
      symbols.insert(body, std::next(parent->getIterator())));
}

void ControlFlowOutliner::replace(Operation *op, ImplicitLocOpBuilder &b,
                                  ValueRange results) {
  for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
    old.replaceAllUsesWith(unbox(b, result, old.getType()));
  op->dropAllReferences();
  op->remove();
  replaced.emplace_back(op);
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

static Value toIndex(ImplicitLocOpBuilder &b, scf::ForOp loop, Value bound) {
  if (bound.getType().isIndex())
    return bound;
  return loop.getUnsignedCmp()
             ? b.createOrFold<arith::IndexCastUIOp>(b.getIndexType(), bound)
             : b.createOrFold<arith::IndexCastOp>(b.getIndexType(), bound);
}

LogicalResult ControlFlowOutliner::outline(scf::ForOp loop) {
  ImplicitLocOpBuilder b(loop.getLoc(), loop);
  Value begin = toIndex(b, loop, loop.getLowerBound());
  Value step = toIndex(b, loop, loop.getStep());
  if (getConstantIntValue(step).value_or(0) <= 0)
    cf::AssertOp::create(b,
                         arith::CmpIOp::create(b, arith::CmpIPredicate::sgt,
                                               step, buildIndex(b, 0)),
                         "a loop's step is not positive");
  Value length = b.createOrFold<arith::SubIOp>(
      toIndex(b, loop, loop.getUpperBound()), begin);
  Value padding = b.createOrFold<arith::SubIOp>(step, buildIndex(b, 1));
  Value count = prepareForHost(
      b, b.createOrFold<arith::DivSIOp>(
             b.createOrFold<arith::AddIOp>(length, padding), step));
  SmallVector<Value> outputs;
  for (Value init : loop.getInitArgs()) {
    if (auto empty = init.getDefiningOp<tensor::EmptyOp>())
      init = buildFilled(b, empty.getMixedSizes(),
                         buildNumber(b, empty.getType().getElementType(), 0));
    outputs.push_back(box(b, init));
  }

  // The body gets the step's number.
  Block &block = *loop.getBody();
  auto inside = ImplicitLocOpBuilder::atBlockBegin(loop.getLoc(), &block);
  retype(block.getArgument(0), b.getIndexType(), [&](Type type) {
    Value position = inside.createOrFold<arith::AddIOp>(
        inside.createOrFold<arith::MulIOp>(block.getArgument(0), step), begin);
    return buildCast(inside, position, type);
  });
  boxYields(loop.getRegion());

  SmallVector<Value> inputs = captureInputs(loop);
  Type number = b.getIndexType();
  FlatSymbolRefAttr body =
      moveToFunction(loop.getRegion(), "loop", number, inputs, outputs);
  replace(loop, b,
          kernel::RepeatOp::create(b, ValueRange(outputs).getTypes(), body,
                                   count, inputs, outputs)
              .getResults());
  return success();
}

//===----------------------------------------------------------------------===//
// Branches
//===----------------------------------------------------------------------===//

/// Computes at `b`, before `branch`, a size from inside it. Null if that takes
/// more than the sizes outside.
static Value hoistSize(ImplicitLocOpBuilder &b, scf::IfOp branch, Value size) {
  Operation *op = size.getDefiningOp();
  if (!op || !branch->isAncestor(op))
    return size;
  auto dim = dyn_cast<tensor::DimOp>(op);
  if (dim && dim.getConstantIndex() &&
      branch->isAncestor(dim.getSource().getParentBlock()->getParentOp())) {
    ImplicitLocOpBuilder inside(op->getLoc(), op);
    OpFoldResult traced =
        getSize(inside, dim.getSource(), *dim.getConstantIndex());
    return isSameSize(traced, size)
               ? nullptr
               : hoistSize(b, branch, buildIndex(inside, traced));
  }
  if (!dim && !isa<arith::ArithDialect>(op->getDialect()))
    return nullptr;
  IRMapping copies;
  for (Value operand : op->getOperands()) {
    Value copy = hoistSize(b, branch, operand);
    if (!copy)
      return nullptr;
    copies.map(operand, copy);
  }
  return b.clone(*op, copies)->getResult(0);
}

/// An empty tensor with the sizes of a result. Null if they are not known.
static Value buildDestination(ImplicitLocOpBuilder &b, scf::IfOp branch,
                              unsigned result) {
  auto type = dyn_cast<RankedTensorType>(
      branch.thenYield().getOperand(result).getType());
  if (!type)
    return nullptr;
  SmallVector<Value> sizes;
  for (int64_t axis : llvm::seq(type.getRank())) {
    if (!type.isDynamicDim(axis))
      continue;
    Value size;
    for (scf::YieldOp end : {branch.thenYield(), branch.elseYield()}) {
      ImplicitLocOpBuilder inside(end.getLoc(), end);
      if (!size)
        size = hoistSize(
            b, branch,
            buildIndex(inside, getSize(inside, end.getOperand(result), axis)));
    }
    if (!size)
      return nullptr;
    sizes.push_back(size);
  }
  return tensor::EmptyOp::create(b, type, sizes);
}

LogicalResult ControlFlowOutliner::outline(scf::IfOp branch) {
  ImplicitLocOpBuilder b(branch.getLoc(), branch);
  if (branch.getElseRegion().empty()) {
    OpBuilder::InsertionGuard guard(b);
    b.createBlock(&branch.getElseRegion());
    scf::YieldOp::create(b);
  }
  llvm::for_each(branch->getRegions(), boxYields);
  SmallVector<Value> outputs;
  for (unsigned result : llvm::seq(branch.getNumResults()))
    if (!outputs.emplace_back(buildDestination(b, branch, result)))
      return emitError(branch.getLoc())
             << "cannot generate code for 'scf.if'" << describeModule(branch)
             << ": the sizes of result " << result
             << " have to follow from those of the inputs";
  Value condition = prepareForHost(b, branch.getCondition());
  SmallVector<Value> inputs = captureInputs(branch);
  FlatSymbolRefAttr ifTrue =
      moveToFunction(branch.getThenRegion(), "then", {}, inputs, outputs);
  FlatSymbolRefAttr ifFalse =
      moveToFunction(branch.getElseRegion(), "else", {}, inputs, outputs);
  replace(branch, b,
          kernel::BranchOp::create(b, ValueRange(outputs).getTypes(), ifTrue,
                                   ifFalse, condition, inputs, outputs)
              .getResults());
  return success();
}

/// Those in `block`, inner ones first. Any in a kernel stay there.
static void findControlFlow(Block &block, SmallVectorImpl<Operation *> &found) {
  for (Operation &op : block) {
    if (!isa<scf::ForOp, scf::IfOp>(op) || isScatter(&op))
      continue;
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        findControlFlow(inner, found);
    found.push_back(&op);
  }
}

namespace {
struct OutlineControlFlowPass
    : qdq::impl::OutlineControlFlowPassBase<OutlineControlFlowPass> {
  void runOnOperation() override {
    SmallVector<Operation *> ops;
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (Block &block : function)
        findControlFlow(block, ops);
    if (ops.empty())
      return markAllAnalysesPreserved();
    ControlFlowOutliner outliner(getOperation());
    // First for all loops, so that an inner one sees which scalars are data.
    for (Operation *op : ops)
      if (auto loop = dyn_cast<scf::ForOp>(op))
        unboxCarriedScalars(loop);
    for (Operation *op : ops)
      if (failed(isa<scf::ForOp>(op) ? outliner.outline(cast<scf::ForOp>(op))
                                     : outliner.outline(cast<scf::IfOp>(op))))
        return signalPassFailure();
  }
};
} // namespace
