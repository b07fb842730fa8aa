//===- ByteFields.cpp - From narrow codes to floats, by bit operations ----===//

#include "ByteFields.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InstIterator.h"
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

static void convert(CastInst *conversion, const Trace &field) {
  ArrayRef<int> bits = field.bits;
  int low = bits.front(), width = 1;
  while (width < static_cast<int>(bits.size()) && bits[width] == low + width)
    ++width;
  bool isSigned = isa<SIToFPInst>(conversion) && bits.back() != kZero;
  int extension = isSigned ? low + width - 1 : kZero;
  if (low == kZero ||
      any_of(bits.drop_front(width), [&](int bit) { return bit != extension; }))
    return;

  IRBuilder<> b(conversion);
  unsigned numBytes =
      cast<FixedVectorType>(field.bytes->getType())->getNumElements();
  Value *word = b.CreateExtractElement(
      b.CreateBitCast(field.bytes,
                      FixedVectorType::get(b.getInt32Ty(), numBytes / 4)),
      field.element / 4);
  low += static_cast<int>(field.element % 4) * 8;
  if (low + width > kFractionBits) {
    word = b.CreateLShr(word, 16);
    low -= 16;
  }
  // With this exponent the field's lowest bit is worth 1. Flipping the sign bit
  // adds half the range.
  uint32_t half = isSigned ? 1U << (low + width - 1) : 0;
  Value *offset =
      b.getInt32((kExponentBias + kFractionBits - low) << kFractionBits | half);
  Value *biased =
      b.CreateXor(b.CreateAnd(word, ((1U << width) - 1) << low), offset);
  conversion->replaceAllUsesWith(
      b.CreateFSub(b.CreateBitCast(biased, b.getFloatTy()),
                   b.CreateBitCast(offset, b.getFloatTy())));
}

void mlir::qdq::cuda::convertByteFields(Function &function) {
  for (Instruction &op : instructions(function))
    if (isa<SIToFPInst, UIToFPInst>(op) && op.getType()->isFloatTy())
      if (std::optional<Trace> field = trace(op.getOperand(0)))
        convert(cast<CastInst>(&op), *field);
}
