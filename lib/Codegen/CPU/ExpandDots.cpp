//===- ExpandDots.cpp - The portable definitions of the CPU ops -----------===//

#include "ExpandTiles.h"
#include "ReplaceEach.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_EXPANDDOTSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;

/// Sums the products of neighbors, down to `lanes` of i32.
static Value sumProducts(ImplicitLocOpBuilder &b, Value lhs, Value rhs,
                         int64_t lanes, bool isUnsigned = false) {
  auto widen = [&](Value factor, bool hasSign) -> Value {
    Type type = cast<VectorType>(factor.getType()).clone(b.getI32Type());
    return hasSign ? Value(arith::ExtSIOp::create(b, type, factor))
                   : arith::ExtUIOp::create(b, type, factor);
  };
  Value left = widen(lhs, !getElementTypeOrSelf(lhs).isInteger(8));
  Value products = arith::MulIOp::create(b, left, widen(rhs, !isUnsigned));
  while (cast<VectorType>(products.getType()).getNumElements() != lanes) {
    auto halves = vector::DeinterleaveOp::create(b, products);
    products = arith::AddIOp::create(b, halves.getRes1(), halves.getRes2());
  }
  return products;
}

static Value expandDot(ImplicitLocOpBuilder &b, cpu::DotOp op) {
  return arith::AddIOp::create(b, op.getSums(),
                               sumProducts(b, op.getLhs(), op.getRhs(),
                                           op.getType().getNumElements(),
                                           op.getIsUnsigned()));
}

static Value expandShortDot(ImplicitLocOpBuilder &b, cpu::ShortDotOp op) {
  Value sums = sumProducts(b, op.getLhs(), op.getRhs(), 16);
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), sums.getType(), value);
  };
  sums = arith::MaxSIOp::create(b, sums, number(INT16_MIN));
  sums = arith::MinSIOp::create(b, sums, number(INT16_MAX));
  return arith::TruncIOp::create(b, op.getType(), sums);
}

static Value expandBlockDot(ImplicitLocOpBuilder &b, cpu::BlockDotOp op) {
  SmallVector<int64_t> ofRows, ofColumns;
  for (int64_t product : llvm::seq(32)) {
    ofRows.push_back(product / 16 * 8 + product % 8);
    ofColumns.push_back(product % 16);
  }
  Value lhs = vector::ShuffleOp::create(b, op.getLhs(), op.getLhs(), ofRows);
  Value rhs = vector::ShuffleOp::create(b, op.getRhs(), op.getRhs(), ofColumns);
  return arith::AddIOp::create(b, op.getSums(), sumProducts(b, lhs, rhs, 4));
}

static Value expandPairDot(ImplicitLocOpBuilder &b, cpu::PairDotOp op) {
  auto widen = [&](Value pairs, bool takesUpper) -> Value {
    Value number = createScalarOrSplatConstant(b, b.getLoc(), pairs.getType(),
                                               takesUpper ? -0x10000 : 16);
    return arith::BitcastOp::create(
        b, op.getType(),
        takesUpper ? Value(arith::AndIOp::create(b, pairs, number))
                   : arith::ShLIOp::create(b, pairs, number));
  };
  Value sums = op.getSums();
  for (bool takesUpper : {true, false}) {
    Value lhs = widen(op.getLhs(), takesUpper);
    sums = math::FmaOp::create(b, lhs, widen(op.getRhs(), takesUpper), sums);
  }
  return sums;
}

static Value expandPermute(ImplicitLocOpBuilder &b, cpu::PermuteOp op) {
  Value indices =
      arith::AndIOp::create(b, op.getIndices(),
                            createScalarOrSplatConstant(
                                b, b.getLoc(), op.getIndices().getType(), 15));
  SmallVector<Value> entries;
  for (int64_t lane : llvm::seq(16)) {
    Value index = arith::IndexCastOp::create(
        b, b.getIndexType(), vector::ExtractOp::create(b, indices, lane));
    entries.push_back(
        vector::ExtractOp::create(b, op.getTable(), OpFoldResult(index)));
  }
  return vector::FromElementsOp::create(b, op.getType(), entries);
}

namespace {
struct ExpandDotsPass : cpu::impl::ExpandDotsPassBase<ExpandDotsPass> {
  void runOnOperation() override {
    getOperation().walk(cpu::expandTiles);
    cpu::replaceEach(getOperation(), expandDot);
    cpu::replaceEach(getOperation(), expandShortDot);
    cpu::replaceEach(getOperation(), expandBlockDot);
    cpu::replaceEach(getOperation(), expandPairDot);
    cpu::replaceEach(getOperation(), expandPermute);
  }
};
} // namespace
