//===- Float8.cpp - Products of FP8 codes ---------------------------------===//

#include "Float8.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using linalg::GenericOp;

/// `value` of a body whose first argument is `code`; null if it takes more.
static Attribute evaluateAt(Value value, Attribute code) {
  if (Attribute constant; matchPattern(value, m_Constant(&constant)))
    return constant;
  Operation *op = value.getDefiningOp();
  if (!op)
    return cast<BlockArgument>(value).getArgNumber() == 0 ? code : nullptr;
  SmallVector<Attribute> operands;
  for (Value operand : op->getOperands())
    if (!operands.emplace_back(evaluateAt(operand, code)))
      return nullptr;
  SmallVector<OpFoldResult> folded;
  if (failed(op->fold(operands, folded)) || folded.size() != 1)
    return nullptr;
  auto same = dyn_cast<Value>(folded[0]);
  return same ? evaluateAt(same, code) : cast<Attribute>(folded[0]);
}

/// The factor of the scale in what `op` yields, or null.
static Value getUnscaled(GenericOp op) {
  Value real = op.getBody()->getTerminator()->getOperand(0);
  if (auto rounded = real.getDefiningOp<arith::TruncFOp>())
    real = rounded.getIn();
  auto product = real.getDefiningOp<arith::MulFOp>();
  return product && real.getType().isF32() &&
                 product.getRhs() == op.getRegionInputArgs()[1]
             ? product.getLhs()
             : Value();
}

/// Formats are lowered by now, so this goes by the value of each code.
static bool decodesE4M3(GenericOp op) {
  // Far more than a decoder has, and few enough to evaluate as a tree.
  constexpr size_t kMostOps = 16;
  if (!getUnscaled(op) || op.getBody()->getOperations().size() > kMostOps ||
      !llvm::all_of(op.getBody()->without_terminator(), [](Operation &inner) {
        return isa<arith::ArithDialect>(inner.getDialect());
      }))
    return false;
  // A fold may change its op.
  OwningOpRef<GenericOp> copy = op.clone();
  return llvm::all_of(llvm::seq(256U), [&](unsigned number) {
    APInt bits(8, number);
    auto actual = dyn_cast_if_present<FloatAttr>(evaluateAt(
        getUnscaled(*copy),
        IntegerAttr::get(IntegerType::get(op.getContext(), 8), bits)));
    APFloat wanted(APFloat::Float8E4M3FN(), bits);
    return actual && (wanted.isNaN() ? actual.getValue().isNaN()
                                     : actual.getValueAsDouble() ==
                                           wanted.convertToDouble());
  });
}

std::optional<Float8Factor> Float8Factor::match(IndexedTensor factor,
                                                unsigned kLoop) {
  auto op = factor.tensor.getDefiningOp<GenericOp>();
  if (!op || op.getNumDpsInputs() != 2 || !op.isAllParallelLoops() ||
      !getElementTypeOrSelf(op.getInputs()[0]).isInteger(8))
    return std::nullopt;
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  if (!maps[2].isIdentity())
    return std::nullopt;
  Float8Factor found{{op.getInputs()[0], maps[0].compose(factor.map)},
                     {op.getInputs()[1], maps[1].compose(factor.map)}};
  if (found.scale.map.isFunctionOfDim(kLoop) || !decodesE4M3(op))
    return std::nullopt;
  return found;
}

/// Two of the word's four codes as a pair of f16, each a 256th of its value.
static Value widenCodes(ImplicitLocOpBuilder &b, Value word, int64_t half) {
  auto mask = [&](uint32_t bits) {
    return Scalar::integer(b, static_cast<int32_t>(bits));
  };
  Scalar codes = half == 0 ? Scalar(b, word) << 8 : Scalar(b, word);
  Scalar magnitudes = codes >> 1 & mask(0x3F803F80);
  // The greatest is NaN, and alone carries into the exponent's top.
  return (codes & mask(0x80008000)) | magnitudes |
         ((magnitudes + mask(0x00800080)) & mask(0x40004000));
}

void cuda::multiplyFloat8AsF16(DeviceKernel &k, ValueRange wordsA,
                               ValueRange wordsB,
                               MutableArrayRef<Value> accumulators) {
  ImplicitLocOpBuilder &b = k.b;
  SmallVector<Value> sums(accumulators.size(), k.zero(b.getF32Type()));
  // Both operands have K in the same order, so any order will do.
  for (int64_t half : {0, 1}) {
    auto widen = [&](Value word) { return widenCodes(b, word, half); };
    SmallVector<Value> fragmentA = llvm::map_to_vector(wordsA, widen);
    k.mma(b.getF16Type(), fragmentA, b.getF16Type(),
          llvm::map_to_vector(wordsB, widen), sums);
  }
  for (auto [sum, accumulator] : llvm::zip_equal(sums, accumulators))
    k.fma(sum, Scalar::real(b, 256 * 256), accumulator);
}

/// As text, since `nvvm.mma.sync` has no FP8.
void cuda::multiplyFloat8(DeviceKernel &k, ValueRange wordsA, ValueRange wordsB,
                          MutableArrayRef<Value> accumulators) {
  SmallVector<Value> operands(wordsA);
  llvm::append_range(operands, wordsB);
  llvm::append_range(operands, accumulators);
  auto type = LLVM::LLVMStructType::getLiteral(
      k.b.getContext(),
      SmallVector<Type>(accumulators.size(), k.b.getF32Type()));
  auto op = LLVM::InlineAsmOp::create(
      k.b, type, operands,
      "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32 {$0, $1, $2, $3}, "
      "{$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};",
      "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f", /*has_side_effects=*/true,
      /*is_align_stack=*/false, LLVM::TailCallKind::None,
      /*asm_dialect=*/nullptr, /*operand_attrs=*/nullptr);
  for (auto [number, accumulator] : llvm::enumerate(accumulators))
    accumulator = LLVM::ExtractValueOp::create(k.b, op.getRes(), number);
}
