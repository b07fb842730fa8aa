//===- Slices.cpp - Moving and removing computations ----------------------===//

#include "qdq/Builders/Slices.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

func::ReturnOp qdq::cloneComputation(ArrayRef<Value> values,
                                     func::FuncOp function) {
  IRRewriter rewriter(function.getContext());
  rewriter.setInsertionPointToEnd(function.addEntryBlock());
  IRMapping clones;
  BackwardSliceOptions options(
      [&](Operation *op) { return !clones.contains(op); });
  options.inclusive = true;
  options.omitUsesFromAbove = false;
  SmallVector<Value> copies;
  for (Value value : values) {
    llvm::SetVector<Operation *> slice;
    (void)getBackwardSlice(value, &slice, options);
    for (Operation *op : slice)
      rewriter.clone(*op, clones);
    copies.push_back(clones.lookup(value));
  }
  auto end = func::ReturnOp::create(rewriter, function.getLoc(), copies);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, function);
  return end;
}

void qdq::eraseDeadOps(Operation *root) {
  root->walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (op != root && isOpTriviallyDead(op))
      op->erase();
  });
}

DenseSet<StringRef> qdq::eraseUnusedGlobals(ModuleOp module) {
  eraseDeadOps(module);
  DenseSet<StringRef> used;
  for (const SymbolTable::SymbolUse &use :
       SymbolTable::getSymbolUses(&module.getBodyRegion())
           .value_or(SymbolTable::UseRange({})))
    used.insert(use.getSymbolRef().getRootReference());
  for (auto global : llvm::make_early_inc_range(module.getOps<GlobalOp>()))
    if (!used.contains(global.getSymName()))
      global.erase();
  return used;
}
