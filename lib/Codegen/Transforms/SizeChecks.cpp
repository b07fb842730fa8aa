//===- SizeChecks.cpp - What generated code relies on ---------------------===//
//
// Kernels check no bounds, so no input sizes may reach them that would make an
// access go astray.
//
//===----------------------------------------------------------------------===//

#include "Normalize.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;

static void check(ImplicitLocOpBuilder &b, Operation *op,
                  arith::CmpIPredicate predicate, OpFoldResult lhs,
                  OpFoldResult rhs, StringRef fault) {
  if (isSameSize(lhs, rhs))
    return;
  Value left = buildIndex(b, lhs);
  Value holds =
      b.createOrFold<arith::CmpIOp>(predicate, left, buildIndex(b, rhs));
  if (!matchPattern(holds, m_One()))
    cf::AssertOp::create(b, holds, fault.str() + describeModule(op));
}

void qdq::checkEqual(ImplicitLocOpBuilder &b, Operation *op, OpFoldResult lhs,
                     OpFoldResult rhs, StringRef fault) {
  check(b, op, arith::CmpIPredicate::eq, lhs, rhs, fault);
}

void qdq::checkAtMost(ImplicitLocOpBuilder &b, Operation *op, OpFoldResult lhs,
                      OpFoldResult rhs, StringRef fault) {
  check(b, op, arith::CmpIPredicate::sle, lhs, rhs, fault);
}

static void checkLoops(ImplicitLocOpBuilder &b, linalg::GenericOp op) {
  Sizes loopSizes = getLoopSizes(b, op);
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    for (auto [axis, index] : llvm::enumerate(map.getResults())) {
      OpFoldResult size = getSize(b, operand.get(), axis);
      if (auto loop = dyn_cast<AffineDimExpr>(index)) {
        checkEqual(b, op, size, loopSizes[loop.getPosition()], "sizes differ");
        continue;
      }
      // As upstream's verifier does, take the index to grow with the loops.
      SmallVector<Value> lasts;
      for (OpFoldResult loopSize : loopSizes)
        lasts.push_back(b.createOrFold<arith::SubIOp>(buildIndex(b, loopSize),
                                                      buildIndex(b, 1)));
      Value end = affine::expandAffineExpr(b, b.getLoc(), index + 1, lasts, {});
      checkAtMost(b, op, end, size, "an operand is too small");
    }
  }
}

static void checkBodyResults(ImplicitLocOpBuilder &b, func::ReturnOp end) {
  for (auto [number, result] : llvm::enumerate(end.getOperands()))
    if (Value destination = getBodyDestination(end->getParentOp(), number))
      for (auto [size, wanted] :
           llvm::zip_equal(getSizes(b, result), getSizes(b, destination)))
        checkEqual(b, end, size, wanted,
                   "the steps of a loop, or the two sides of a branch, give "
                   "different sizes");
}

void qdq::insertSizeChecks(func::FuncOp function) {
  for (Operation &op : function.front()) {
    ImplicitLocOpBuilder b(op.getLoc(), &op);
    if (auto generic = dyn_cast<linalg::GenericOp>(op))
      checkLoops(b, generic);
    if (auto end = dyn_cast<func::ReturnOp>(op))
      checkBodyResults(b, end);
    if (auto reshape = dyn_cast<tensor::ReshapeOp>(op)) {
      Value count = buildProduct(b, getSizes(b, reshape.getSource()));
      checkEqual(b, &op, count, buildProduct(b, getSizes(b, reshape)),
                 "a reshape changes the number of elements");
    }
    if (isa<tensor::EmptyOp, tensor::ReshapeOp>(op))
      for (OpFoldResult size : getSizes(b, op.getResult(0)))
        if (auto value = dyn_cast<Value>(size);
            value && !value.getDefiningOp<tensor::DimOp>())
          checkAtMost(b, &op, b.getIndexAttr(0), size, "a size is negative");
  }
}
