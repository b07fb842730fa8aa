//===- ExpandDots.cpp - The portable definitions of the CPU ops -----------===//

#include "ReplaceEach.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_EXPANDDOTSPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;

static Value expandDot(ImplicitLocOpBuilder &b, cpu::DotOp op) {
  VectorType factorType = op.getLhs().getType();
  VectorType wideType = factorType.clone(b.getI32Type());
  Value lhs = factorType.getElementType().isInteger(8)
                  ? Value(arith::ExtUIOp::create(b, wideType, op.getLhs()))
                  : arith::ExtSIOp::create(b, wideType, op.getLhs());
  Value products = arith::MulIOp::create(
      b, lhs, arith::ExtSIOp::create(b, wideType, op.getRhs()));
  while (products.getType() != op.getType()) {
    auto halves = vector::DeinterleaveOp::create(b, products);
    products = arith::AddIOp::create(b, halves.getRes1(), halves.getRes2());
  }
  return arith::AddIOp::create(b, op.getSums(), products);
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
    cpu::replaceEach(getOperation(), expandDot);
    cpu::replaceEach(getOperation(), expandPairDot);
    cpu::replaceEach(getOperation(), expandPermute);
  }
};
} // namespace
