//===- LowerDots.cpp - The instructions that differ between x86 CPUs ------===//

#include "../ReplaceEach.h"
#include "LowerTiles.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Transforms/TargetOptions.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_LOWERDOTSTOX86PASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::CpuTarget;

static Value addShorts(ImplicitLocOpBuilder &b, Value sums, Value lhs,
                       Value rhs) {
  return arith::AddIOp::create(b, sums,
                               cpu::callIntrinsic(b, sums.getType(),
                                                  "llvm.x86.avx2.pmadd.wd",
                                                  {lhs, rhs}));
}

/// One product cannot saturate, so each half of the bytes gets a turn.
static Value addBytesInTurns(ImplicitLocOpBuilder &b, cpu::DotOp op) {
  auto shortType = VectorType::get({16}, b.getI16Type());
  auto number = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), shortType, value);
  };
  Value sums = op.getSums();
  for (int64_t mask : {0xFF, -0x100}) {
    Value half = arith::AndIOp::create(
        b, vector::BitCastOp::create(b, shortType, op.getLhs()), number(mask));
    half = vector::BitCastOp::create(b, op.getLhs().getType(), half);
    sums = addShorts(b, sums, cpu::ShortDotOp::create(b, half, op.getRhs()),
                     number(1));
  }
  return sums;
}

// Each of the emitters gives null if the target has no instruction.
static Value emitDot(ImplicitLocOpBuilder &b, cpu::DotOp op,
                     const CpuTarget &target) {
  VectorType type = op.getLhs().getType();
  int64_t lanes = op.getType().getNumElements();
  bool hasQuads = type == VectorType::get({4 * lanes}, b.getI8Type()) &&
                  !op.getIsUnsigned();
  if (hasQuads && lanes == 16 && target.has("avx512vnni"))
    return cpu::callIntrinsic(b, op.getType(), "llvm.x86.avx512.vpdpbusd.512",
                              op.getOperands());
  if (lanes != 8 || !target.has("avx2"))
    return nullptr;
  // With AVX-VNNI, LLVM gives this the encoding that needs no AVX-512.
  if (hasQuads && (target.has("avxvnni") || target.has("avx512vnni")))
    return cpu::callIntrinsic(b, op.getType(), "llvm.x86.avx512.vpdpbusd.256",
                              op.getOperands());
  if (hasQuads)
    return addBytesInTurns(b, op);
  if (type.getElementType().isInteger(16))
    return addShorts(b, op.getSums(), op.getLhs(), op.getRhs());
  return nullptr;
}

static Value emitShortDot(ImplicitLocOpBuilder &b, cpu::ShortDotOp op,
                          const CpuTarget &target) {
  if (!target.has("avx2"))
    return nullptr;
  return cpu::callIntrinsic(b, op.getType(), "llvm.x86.avx2.pmadd.ub.sw",
                            op.getOperands());
}

static Value emitPairDot(ImplicitLocOpBuilder &b, cpu::PairDotOp op,
                         const CpuTarget &target) {
  if (!op.getNative() || target.bf16DotFeature.empty())
    return nullptr;
  // Kernels call this function only if the CPU has the feature.
  std::string features =
      target.joinFeatures() + ",+" + std::string(target.bf16DotFeature);
  op->getParentOfType<func::FuncOp>()->setDiscardableAttr(
      "passthrough",
      b.getArrayAttr({b.getStrArrayAttr({"target-features", features})}));
  auto type = VectorType::get({32}, b.getBF16Type());
  Value lhs = vector::BitCastOp::create(b, type, op.getLhs());
  return cpu::callIntrinsic(
      b, op.getType(), "llvm.x86.avx512bf16.dpbf16ps.512",
      {op.getSums(), lhs, vector::BitCastOp::create(b, type, op.getRhs())});
}

namespace {
/// Matches a vector that is one constant integer, which kernels broadcast.
struct SplatMatcher {
  bool match(Operation *op) const {
    auto broadcast = dyn_cast<vector::BroadcastOp>(op);
    return matchPattern(broadcast ? broadcast.getSource() : op->getResult(0),
                        m_ConstantInt(number));
  }
  APInt *number;
};
} // namespace

/// Skips the ops that leave the four lowest bits as they are.
static Value findNibbleSource(Value indices) {
  Value source = indices;
  for (Operation *op = indices.getDefiningOp(); op;
       op = op->getOperand(0).getDefiningOp()) {
    APInt mask;
    bool keepsNibble = isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp,
                           arith::IndexCastOp>(op) ||
                       (isa<arith::AndIOp>(op) &&
                        matchPattern(op->getOperand(1), SplatMatcher{&mask}) &&
                        mask.countr_one() >= 4);
    if (!keepsNibble || getElementTypeOrSelf(op->getOperand(0)).isInteger(1))
      break;
    if (op->getOperand(0).getType() == indices.getType())
      source = op->getOperand(0);
  }
  return source;
}

/// Matches `sitofp(word << place >> 28)`, a signed nibble, which is cheaper to
/// look up.
static void convertByTable(arith::SIToFPOp op) {
  Builder types(op);
  auto wordType = VectorType::get({16}, types.getI32Type());
  Value word, place, byte;
  APInt shift;
  using matchers::m_Any;
  if (op.getType() != wordType.clone(types.getF32Type()) ||
      !matchPattern(op.getIn(), m_Op<arith::ExtSIOp>(m_Any(&byte))) ||
      byte.getType() != wordType.clone(types.getI8Type()) ||
      !matchPattern(byte, m_Op<arith::TruncIOp>(m_Op<arith::ShRSIOp>(
                              m_Op<arith::ShLIOp>(m_Any(&word), m_Any(&place)),
                              SplatMatcher{&shift}))) ||
      word.getType() != wordType || shift != 28 ||
      !word.getDefiningOp<arith::ExtUIOp>())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  constexpr float kValues[] = {0,  1,  2,  3,  4,  5,  6,  7,
                               -8, -7, -6, -5, -4, -3, -2, -1};
  Value table = arith::ConstantOp::create(
      b, DenseElementsAttr::get(cast<ShapedType>(op.getType()),
                                ArrayRef(kValues)));

  // A rotation, since the distance may be negative.
  Value distance = arith::SubIOp::create(
      b, createScalarOrSplatConstant(b, b.getLoc(), wordType, 28), place);
  op.replaceAllUsesWith(
      cpu::PermuteOp::create(b, table,
                             LLVM::FshrOp::create(b, word, word, distance))
          .getResult());
}

static Value emitPermute(ImplicitLocOpBuilder &b, cpu::PermuteOp op,
                         const CpuTarget &target) {
  if (!target.has("avx2"))
    return nullptr;
  auto number = [&](Value like, int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), like.getType(), value);
  };
  Value table = op.getTable(), indices = findNibbleSource(op.getIndices());
  if (target.has("avx512f"))
    return cpu::callIntrinsic(b, op.getType(), "llvm.x86.avx512.permvar.sf.512",
                              {table, indices});
  SmallVector<Value> parts;
  auto getHalf = [&](Value whole, int64_t first) -> Value {
    return vector::ShuffleOp::create(
        b, whole, whole, llvm::to_vector(llvm::seq(first, first + 8)));
  };
  auto halfType = VectorType::get({8}, b.getF32Type());
  for (int64_t first : {0, 8}) {
    Value half = getHalf(indices, first);
    Value lower = cpu::callIntrinsic(b, halfType, "llvm.x86.avx2.permps",
                                     {getHalf(table, 0), half});
    Value upper = cpu::callIntrinsic(b, halfType, "llvm.x86.avx2.permps",
                                     {getHalf(table, 8), half});
    // By the sign bit; LLVM would narrow a comparison, and widen its result.
    Value isUpper = arith::BitcastOp::create(
        b, halfType, arith::ShLIOp::create(b, half, number(half, 28)));
    parts.push_back(cpu::callIntrinsic(
        b, halfType, "llvm.x86.avx.blendv.ps.256", {lower, upper, isUpper}));
  }
  return vector::ShuffleOp::create(b, parts[0], parts[1],
                                   llvm::to_vector(llvm::seq<int64_t>(16)));
}

namespace {
struct LowerDotsToX86Pass
    : cpu::impl::LowerDotsToX86PassBase<LowerDotsToX86Pass> {
  using Base::Base;

  void runOnOperation() override {
    const CpuTarget *target =
        parseCpuTarget(isa, UnknownLoc::get(&getContext()));
    if (!target)
      return signalPassFailure();
    if (target->has("avx512f"))
      getOperation().walk(convertByTable);
    cpu::replaceEach(getOperation(), emitDot, *target);
    cpu::replaceEach(getOperation(), emitShortDot, *target);
    cpu::replaceEach(getOperation(), emitPairDot, *target);
    cpu::replaceEach(getOperation(), emitPermute, *target);
    if (target->has("amx-tile"))
      cpu::lowerTilesToAMX(getOperation());
  }
};
} // namespace
