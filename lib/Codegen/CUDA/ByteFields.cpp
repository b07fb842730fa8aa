//===- ByteFields.cpp - From narrow codes to floats, by bit operations ----===//

#include "ByteFields.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/PatternMatch.h"

using namespace llvm;
using namespace llvm::PatternMatch;

static constexpr int kZero = -1;
static constexpr int kFractionBits = 23, kExponentBias = 127;

namespace {
/// An integer whose bits all come from one element of a vector of bytes.
struct Trace {
  Value *bytes = nullptr;
  uint64_t element = 0;
  /// For each bit, from the lowest: that of the byte, or `kZero`.
  SmallVector<int, 64> bits;
};
} // namespace

static std::optional<Trace> trace(Value *value) {
  auto *op = dyn_cast<Instruction>(value);
  if (!op || !op->getType()->isIntegerTy())
    return std::nullopt;
  int width = op->getType()->getIntegerBitWidth();
  if (Trace start; match(op, m_ExtractElt(m_Value(start.bytes),
                                          m_ConstantInt(start.element)))) {
    if (width != 8 ||
        cast<FixedVectorType>(start.bytes->getType())->getNumElements() % 4 !=
            0)
      return std::nullopt;
    append_range(start.bits, seq(width));
    return start;
  }

  const APInt *number = nullptr;
  bool masks = op->getOpcode() == Instruction::And;
  if (!isa<ZExtInst, SExtInst, TruncInst>(op) &&
      !((masks || op->isShift()) && match(op->getOperand(1), m_APInt(number))))
    return std::nullopt;
  std::optional<Trace> result = trace(op->getOperand(0));
  if (!result)
    return std::nullopt;
  SmallVector<int, 64> from = std::move(result->bits);
  int shift =
      op->isShift() ? static_cast<int>(number->getLimitedValue(width)) : 0;
  shift = op->getOpcode() == Instruction::Shl ? -shift : shift;
  int above = isa<SExtInst, AShrOperator>(op) ? from.back() : kZero;
  result->bits.clear();
  for (int bit : seq(width)) {
    bool isCleared = bit + shift < 0 || (masks && !(*number)[bit]);
    bool isAbove = bit + shift >= static_cast<int>(from.size());
    result->bits.push_back(isCleared ? kZero
                           : isAbove ? above
                                     : from[bit + shift]);
  }
  return result;
}

/// How many of the lowest bits are neighbors in the byte.
static int countAdjacentBits(const Trace &field) {
  int count = 0;
  for (int bit : field.bits) {
    if (bit == kZero || bit != field.bits.front() + count)
      break;
    ++count;
  }
  return count;
}

/// The 32 bits that hold the field, and the place of its lowest bit in them.
static std::pair<Value *, int> getWord(IRBuilder<> &b, const Trace &field) {
  unsigned numBytes =
      cast<FixedVectorType>(field.bytes->getType())->getNumElements();
  Value *words = b.CreateBitCast(
      field.bytes, FixedVectorType::get(b.getInt32Ty(), numBytes / 4));
  return {b.CreateExtractElement(words, field.element / 4),
          field.bits.front() + static_cast<int>(field.element % 4) * 8};
}

/// `(word & mask) ^ flips`. From two operations, `ptxas` would make two.
static Value *maskAndFlip(IRBuilder<> &b, Value *word, uint32_t mask,
                          Value *flips) {
  Type *i32 = b.getInt32Ty();
  CallInst *call = b.CreateCall(
      InlineAsm::get(FunctionType::get(i32, {i32, i32, i32}, false),
                     "lop3.b32 $0, $1, $2, $3, 0x6a;", "=r,r,n,n",
                     /*hasSideEffects=*/false),
      {word, b.getInt32(mask), flips});
  call->setDoesNotAccessMemory();
  return call;
}

static void convert(CastInst *conversion, const Trace &field) {
  ArrayRef<int> bits = field.bits;
  int width = countAdjacentBits(field);
  bool isSigned = isa<SIToFPInst>(conversion) && bits.back() != kZero;
  int extension = isSigned ? bits.front() + width - 1 : kZero;
  if (width == 0 ||
      any_of(bits.drop_front(width), [&](int bit) { return bit != extension; }))
    return;

  IRBuilder<> b(conversion);
  auto [word, low] = getWord(b, field);
  if (low + width > kFractionBits) {
    word = b.CreateLShr(word, 16);
    low -= 16;
  }
  // With this exponent the field's lowest bit is worth 1. Flipping the sign bit
  // adds half the range.
  uint32_t half = isSigned ? 1U << (low + width - 1) : 0;
  Value *offset =
      b.getInt32((kExponentBias + kFractionBits - low) << kFractionBits | half);
  Value *biased = maskAndFlip(b, word, ((1U << width) - 1) << low, offset);
  conversion->replaceAllUsesWith(
      b.CreateFSub(b.CreateBitCast(biased, b.getFloatTy()),
                   b.CreateBitCast(offset, b.getFloatTy())));
}

/// A shuffle within segments of 2^n threads reads only n bits of its source.
static void dropMask(Instruction &shuffle, uint64_t control) {
  constexpr unsigned kSource = 2;
  int numBitsRead = 5 - popcount(control >> 8);
  std::optional<Trace> field = trace(shuffle.getOperand(kSource));
  if (!field || countAdjacentBits(*field) < std::max(numBitsRead, 1))
    return;
  IRBuilder<> b(&shuffle);
  auto [word, low] = getWord(b, *field);
  shuffle.setOperand(kSource, b.CreateLShr(word, low));
}

void mlir::qdq::cuda::convertByteFields(Function &function) {
  for (Instruction &op : instructions(function)) {
    if (match(&op, m_Intrinsic<Intrinsic::nvvm_shfl_sync_idx_f32>()))
      if (auto *control = dyn_cast<ConstantInt>(op.getOperand(3)))
        dropMask(op, control->getZExtValue());
    if (isa<SIToFPInst, UIToFPInst>(op) && op.getType()->isFloatTy())
      if (std::optional<Trace> field = trace(op.getOperand(0)))
        convert(cast<CastInst>(&op), *field);
  }
}
