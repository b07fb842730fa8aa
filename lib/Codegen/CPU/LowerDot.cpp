//===- LowerDot.cpp - The instructions that differ between CPUs -----------===//

#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_LOWERDOTPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::InstructionSet;

static Value emitDefinition(ImplicitLocOpBuilder &b, cpu::DotOp op) {
  VectorType termType = op.getLhs().getType();
  VectorType wideType = termType.clone(b.getI32Type());
  Value lhs = termType.getElementType().isInteger(8)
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

/// For an instruction whose result has `type`.
static Value call(ImplicitLocOpBuilder &b, Type type, StringRef intrinsic,
                  ValueRange operands) {
  return LLVM::CallIntrinsicOp::create(b, type, b.getStringAttr(intrinsic),
                                       operands)
      .getResult(0);
}

static Value emitDot(ImplicitLocOpBuilder &b, cpu::DotOp op,
                     InstructionSet isa) {
  VectorType type = op.getLhs().getType();
  if (isa >= InstructionSet::AVX512VNNI &&
      type == VectorType::get({64}, b.getI8Type()))
    return call(b, op.getType(), "llvm.x86.avx512.vpdpbusd.512",
                op.getOperands());
  if (isa >= InstructionSet::AVX2 &&
      type == VectorType::get({16}, b.getI16Type()))
    return arith::AddIOp::create(b, op.getSums(),
                                 call(b, op.getType(), "llvm.x86.avx2.pmadd.wd",
                                      {op.getLhs(), op.getRhs()}));
  return emitDefinition(b, op);
}

static Value emitPermute(ImplicitLocOpBuilder &b, cpu::PermuteOp op,
                         InstructionSet isa) {
  auto number = [&](Value like, int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), like.getType(), value);
  };
  Value table = op.getTable(), indices = op.getIndices();
  if (isa >= InstructionSet::AVX512VNNI)
    return call(b, op.getType(), "llvm.x86.avx512.permvar.sf.512",
                {table, indices});
  SmallVector<Value> parts;
  if (isa == InstructionSet::Generic) {
    indices = arith::AndIOp::create(b, indices, number(indices, 15));
    for (int64_t lane : llvm::seq(16)) {
      Value index = arith::IndexCastOp::create(
          b, b.getIndexType(), vector::ExtractOp::create(b, indices, lane));
      parts.push_back(vector::ExtractOp::create(b, table, OpFoldResult(index)));
    }
    return vector::FromElementsOp::create(b, op.getType(), parts);
  }
  auto getHalf = [&](Value whole, int64_t first) -> Value {
    return vector::ShuffleOp::create(
        b, whole, whole, llvm::to_vector(llvm::seq(first, first + 8)));
  };
  auto halfType = VectorType::get({8}, b.getF32Type());
  for (int64_t first : {0, 8}) {
    Value half = getHalf(indices, first);
    Value lower =
        call(b, halfType, "llvm.x86.avx2.permps", {getHalf(table, 0), half});
    Value upper =
        call(b, halfType, "llvm.x86.avx2.permps", {getHalf(table, 8), half});
    // By the sign bit; LLVM would narrow a comparison, and widen its result.
    Value isUpper = arith::BitcastOp::create(
        b, halfType, arith::ShLIOp::create(b, half, number(half, 28)));
    parts.push_back(call(b, halfType, "llvm.x86.avx.blendv.ps.256",
                         {lower, upper, isUpper}));
  }
  return vector::ShuffleOp::create(b, parts[0], parts[1],
                                   llvm::to_vector(llvm::seq<int64_t>(16)));
}

namespace {
struct LowerDotPass : cpu::impl::LowerDotPassBase<LowerDotPass> {
  using Base::Base;

  void runOnOperation() override {
    lowerEach(emitDot);
    lowerEach(emitPermute);
  }

  template <typename OpTy>
  void lowerEach(Value (*emit)(ImplicitLocOpBuilder &, OpTy, InstructionSet)) {
    getOperation().walk([&](OpTy op) {
      ImplicitLocOpBuilder b(op.getLoc(), op);
      op.replaceAllUsesWith(emit(b, op, isa));
      op.erase();
    });
  }
};
} // namespace
