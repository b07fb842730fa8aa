//===- LowerDots.cpp - The instructions that differ between Arm CPUs ------===//

#include "../ReplaceEach.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Transforms/TargetOptions.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_LOWERDOTSTOARMPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::CpuTarget;

// Each of the emitters gives null if the target has no instruction.
static Value emitNeonDot(ImplicitLocOpBuilder &b, cpu::DotOp op,
                         const CpuTarget &target) {
  VectorType type = op.getLhs().getType();
  if (op.getType().getNumElements() != 4 || !type.getElementType().isInteger(8))
    return nullptr;
  int64_t length = type.getNumElements() / 4;
  if (length == 4 && !op.getIsUnsigned() && target.has("i8mm"))
    return cpu::callIntrinsic(b, op.getType(), "llvm.aarch64.neon.usdot",
                              op.getOperands());
  // Only the last factor can be one lane of a register.
  if (length == 4 && op.getIsUnsigned() && target.has("dotprod"))
    return cpu::callIntrinsic(b, op.getType(), "llvm.aarch64.neon.udot",
                              {op.getSums(), op.getRhs(), op.getLhs()});
  if (length != 2 || !op.getIsUnsigned())
    return nullptr;
  Value products =
      cpu::callIntrinsic(b, type.clone(b.getI16Type()),
                         "llvm.aarch64.neon.umull", {op.getLhs(), op.getRhs()});
  return arith::AddIOp::create(b, op.getSums(),
                               cpu::callIntrinsic(b, op.getType(),
                                                  "llvm.aarch64.neon.uaddlp",
                                                  products));
}

static Value emitBlockDot(ImplicitLocOpBuilder &b, cpu::BlockDotOp op,
                          const CpuTarget &target) {
  if (!target.has("i8mm"))
    return nullptr;
  return cpu::callIntrinsic(b, op.getType(), "llvm.aarch64.neon.usmmla",
                            op.getOperands());
}

/// `tbl` picks bytes, from a table of four registers.
static Value emitByteLookUp(ImplicitLocOpBuilder &b, cpu::PermuteOp op) {
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), op.getIndices().getType(),
                                       value);
  };
  auto bytesType = VectorType::get({64}, b.getI8Type());
  auto split = [&](Value words) {
    Value bytes = vector::BitCastOp::create(b, bytesType, words);
    return llvm::map_to_vector(
        llvm::seq<int64_t>(4), [&](int64_t part) -> Value {
          return vector::ShuffleOp::create(
              b, bytes, bytes,
              llvm::to_vector(llvm::seq(part * 16, part * 16 + 16)));
        });
  };
  Value indices = arith::AndIOp::create(b, op.getIndices(), number(15));
  indices = arith::AddIOp::create(
      b, arith::MulIOp::create(b, indices, number(0x04040404)),
      number(0x03020100));
  SmallVector<Value> table = split(op.getTable()), parts = split(indices);
  for (Value &part : parts)
    part = cpu::callIntrinsic(b, part.getType(), "llvm.aarch64.neon.tbl4",
                              {table[0], table[1], table[2], table[3], part});
  auto join = [&](Value first, Value second, int64_t length) -> Value {
    return vector::ShuffleOp::create(b, first, second,
                                     llvm::to_vector(llvm::seq(length)));
  };
  return vector::BitCastOp::create(
      b, op.getType(),
      join(join(parts[0], parts[1], 32), join(parts[2], parts[3], 32), 64));
}

namespace {
struct LowerDotsToArmPass
    : cpu::impl::LowerDotsToArmPassBase<LowerDotsToArmPass> {
  using Base::Base;

  void runOnOperation() override {
    const CpuTarget *target =
        parseCpuTarget(isa, UnknownLoc::get(&getContext()));
    if (!target)
      return signalPassFailure();
    if (!target->has("neon"))
      return;
    cpu::replaceEach(getOperation(), emitNeonDot, *target);
    cpu::replaceEach(getOperation(), emitBlockDot, *target);
    cpu::replaceEach(getOperation(), emitByteLookUp);
  }
};
} // namespace
