//===- Fragments.cpp - 4-bit weights in fragment order --------------------===//

#include "Fragments.h"
#include "qdq/Codegen/Transforms/Dequantizers.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

static constexpr int64_t kCodeBits = 4, kHalfTile = kMmaM / 2;

//===----------------------------------------------------------------------===//
// At load time
//===----------------------------------------------------------------------===//

/// Past the last column, it reads that again.
static Value readWeightPart(ImplicitLocOpBuilder &b, IndexedTensor part,
                            Index column, Index position, int64_t numColumns) {
  return tensor::ExtractOp::create(
      b, part.tensor,
      *affine::expandAffineMap(b, b.getLoc(), part.map,
                               {column.min(numColumns - 1), position}));
}

static Value buildRepacked(ImplicitLocOpBuilder &b, ArrayRef<int64_t> shape,
                           function_ref<Value(ArrayRef<Index>)> element) {
  Value result = buildIndexed(
      b, getAsIndexOpFoldResult(b.getContext(), shape), {}, [&](ValueRange) {
        return element(llvm::map_to_vector(
            llvm::seq<int64_t>(shape.size()),
            [&](int64_t axis) { return Index(b, buildPosition(b, axis)); }));
      });
  result.getDefiningOp()->setDiscardableAttr(kRepacksAttrName, b.getUnitAttr());
  return result;
}

static Value buildWords(ImplicitLocOpBuilder &b, IndexedTensor codes,
                        ArrayRef<int64_t> shape) {
  int64_t sizes[] = {llvm::divideCeilSigned(shape[0], kMmaM),
                     shape[1] / kLineElements, kWarpThreads, 4};
  return buildRepacked(b, sizes, [&](ArrayRef<Index> at) -> Value {
    Index column = at[0] * kMmaM + at[2] / kQuadThreads + at[3] % 2 * kHalfTile;
    Index first = at[1] * kLineElements + at[3] / 2 * kLeastCodeGroup +
                  at[2] % kQuadThreads * kWordCodes;
    Scalar word = Scalar::integer(b, 0);
    for (int64_t number : llvm::seq(kWordCodes)) {
      Scalar code(b,
                  readWeightPart(b, codes, column, first + number, shape[0]));
      word = word | (code.toInteger() & 15) << Scalar::integer(
                        b, number / 2 * kCodeBits + number % 2 * 16);
    }
    return word;
  });
}

Value cuda::buildFragments(ImplicitLocOpBuilder &b, IndexedTensor weight,
                           ArrayRef<int64_t> shape) {
  std::optional<Dequantized> source = matchDequantized(weight);
  Type type = getElementTypeOrSelf(weight.tensor);
  if (!source || source->isUnsigned || source->zeroPoint.tensor ||
      !hasSignedNibbles(source->codes.tensor) || getByteWidth(type) != 2 ||
      shape[0] <= 0 || shape[1] <= 0 || shape[1] % kLineElements != 0)
    return nullptr;
  int64_t groupLength = source->scale.map.isFunctionOfDim(1)
                            ? getGroupLength(source->scale.map, 1)
                            : shape[1];
  if (groupLength == 0 || groupLength % kLeastCodeGroup != 0 ||
      shape[1] % groupLength != 0)
    return nullptr;

  Value words = buildWords(b, source->codes, shape);
  IndexedTensor scale{skipWidening(source->scale.tensor), source->scale.map};
  int64_t sizes[] = {getTensorType(words).getDimSize(0), shape[1] / groupLength,
                     kHalfTile, 2};
  Value scales = buildRepacked(b, sizes, [&](ArrayRef<Index> at) {
    return readWeightPart(b, scale, at[0] * kMmaM + at[2] + at[3] * kHalfTile,
                          at[1] * groupLength, shape[0]);
  });

  AffineExpr n, k;
  bindDims(b.getContext(), n, k);
  AffineExpr tile = n.floorDiv(kMmaM), upper = n.floorDiv(kHalfTile) % 2;
  auto getMap = [&](ArrayRef<AffineExpr> axes) {
    return AffineMap::get(2, 0, axes, b.getContext());
  };
  IndexedTensor inputs[] = {
      {words, getMap({tile, k.floorDiv(kLineElements),
                      n % kHalfTile * kQuadThreads +
                          k.floorDiv(kWordCodes) % kQuadThreads,
                      k.floorDiv(kLeastCodeGroup) % 2 * 2 + upper})},
      {scales, getMap({tile, k.floorDiv(groupLength), n % kHalfTile, upper})}};
  Value result = buildIndexed(
      b, getAsIndexOpFoldResult(b.getContext(), shape), inputs,
      [&](ValueRange x) {
        Scalar number(b, buildCast(b, buildPosition(b, 1), b.getI32Type()));
        Scalar lowest = (number & 6) * 2 + (number & 1) * 16;
        Scalar code = Scalar(b, x[0]) << (28 - lowest) >> 28;
        return buildCast(b, code.toReal() * Scalar(b, x[1]).toReal(), type);
      });
  for (StringRef name : {kDequantizesAttrName, kFragmentsAttrName})
    result.getDefiningOp()->setDiscardableAttr(name, b.getUnitAttr());
  return result;
}

//===----------------------------------------------------------------------===//
// In a kernel
//===----------------------------------------------------------------------===//

FragmentReader::FragmentReader(DeviceKernel &k, linalg::GenericOp producer)
    : k(k), b(k.b), words(producer.getInputs()[0]),
      scales(producer.getInputs()[1]),
      type(cast<FloatType>(getElementTypeOrSelf(producer.getResult(0)))) {
  numTiles = getTensorType(words).getDimSize(0);
  numLines = getTensorType(words).getDimSize(1);
  groupLength = numLines * kLineElements / getTensorType(scales).getDimSize(1);
}

Value FragmentReader::readCodes(Index tile, Index line, Index lane) {
  return k.loadVector(b.getI32Type(), 4, k.getBuffer(words),
                      ((tile * numLines + line) * kWarpThreads + lane) * 4);
}

Value FragmentReader::readScales(Index tile, Index line, int64_t half,
                                 Index lane) {
  Index group = (line * 2 + half) / (groupLength / kLeastCodeGroup);
  int64_t numGroups = numLines * kLineElements / groupLength;
  return k.loadVector(
      getElementTypeOrSelf(scales), 2, k.getBuffer(scales),
      ((tile * numGroups + group) * kHalfTile + lane / kQuadThreads) * 2);
}

/// One instruction on words, which LLVM would otherwise take apart.
static Value buildInstruction(ImplicitLocOpBuilder &b, const Twine &text,
                              ValueRange operands) {
  auto op = LLVM::InlineAsmOp::create(
      b, b.getI32Type(), operands, text.str(), "=r,r,r,r",
      /*has_side_effects=*/false, /*is_align_stack=*/false,
      LLVM::TailCallKind::None, /*asm_dialect=*/nullptr,
      /*operand_attrs=*/nullptr);
  return op.getRes();
}

/// A pair that has `number` twice.
Value FragmentReader::repeat(double number) {
  APInt bits = b.getFloatAttr(type, number).getValue().bitcastToAPInt();
  return arith::ConstantOp::create(
      b, b.getIntegerAttr(b.getI32Type(), bits.concat(bits)));
}

Value FragmentReader::fma(Value x, Value y, Value z) {
  return buildInstruction(b,
                          Twine("fma.rn.") + (type.isF16() ? "f16" : "bf16") +
                              "x2 $0, $1, $2, $3;",
                          {x, y, z});
}

/// The codes, with their signs flipped, become the lowest bits of a float whose
/// last bit is worth 1. Subtracting what a code of 0 gives there is exact.
SmallVector<Value> FragmentReader::decode(Value word) {
  double zeroCode = (1 << (type.getFPMantissaWidth() - 1)) + 8;
  SmallVector<Value> pairs;
  for (int64_t number : llvm::seq(kWordCodes / 2)) {
    Value shifted = Scalar(b, word) >> Scalar::integer(b, number * kCodeBits);
    // (shifted & mask) ^ zeroCode
    Value biased = buildInstruction(
        b, "lop3.b32 $0, $1, $2, $3, 0x6a;",
        {shifted, Scalar::integer(b, 0x000F000F), repeat(zeroCode)});
    pairs.push_back(fma(biased, repeat(1), repeat(-zeroCode)));
  }
  return pairs;
}

SmallVector<Value> FragmentReader::dequantize(Value word, Value scale) {
  auto pairType = VectorType::get({2}, type);
  return llvm::map_to_vector(decode(word), [&](Value pair) {
    if (!scale.getType().isF32())
      return fma(pair, k.packPair(scale, scale, type), repeat(-0.0));
    // A scale that 16 bits cannot hold must not be rounded first.
    SmallVector<Value> codes =
        k.split(LLVM::BitcastOp::create(b, pairType, pair));
    return k.packPair(Scalar(b, codes[0]).toReal() * Scalar(b, scale),
                      Scalar(b, codes[1]).toReal() * Scalar(b, scale), type);
  });
}
