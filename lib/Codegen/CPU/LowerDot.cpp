//===- LowerDot.cpp - The dot product on each instruction set -------------===//

#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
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

static Value emitDot(ImplicitLocOpBuilder &b, cpu::DotOp op,
                     InstructionSet isa) {
  auto call = [&](StringRef intrinsic, ValueRange operands) {
    return LLVM::CallIntrinsicOp::create(b, op.getType(),
                                         b.getStringAttr(intrinsic), operands)
        .getResult(0);
  };
  VectorType type = op.getLhs().getType();
  if (isa >= InstructionSet::AVX512VNNI &&
      type == VectorType::get({64}, b.getI8Type()))
    return call("llvm.x86.avx512.vpdpbusd.512", op.getOperands());
  if (isa >= InstructionSet::AVX2 &&
      type == VectorType::get({16}, b.getI16Type()))
    return arith::AddIOp::create(
        b, op.getSums(),
        call("llvm.x86.avx2.pmadd.wd", {op.getLhs(), op.getRhs()}));
  return emitDefinition(b, op);
}

namespace {
struct LowerDotPass : cpu::impl::LowerDotPassBase<LowerDotPass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation().walk([&](cpu::DotOp op) {
      ImplicitLocOpBuilder b(op.getLoc(), op);
      op.replaceAllUsesWith(emitDot(b, op, isa));
      op.erase();
    });
  }
};
} // namespace
