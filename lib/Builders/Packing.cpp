//===- Packing.cpp - Codes as bytes and as indices ------------------------===//

#include "qdq/Builders/Packing.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;

static SmallVector<Value> buildPositions(ImplicitLocOpBuilder &b, size_t rank) {
  return llvm::map_to_vector(llvm::seq<int64_t>(rank), [&](int64_t axis) {
    return buildPosition(b, axis);
  });
}

/// The most codes that have bits in one byte.
static int64_t countCodesInByte(int64_t width) {
  int64_t most = 0;
  for (int64_t first = 0; first < 8 * width; first += 8)
    most = std::max(most, (first + 7) / width - first / width + 1);
  return most;
}

Value qdq::buildPacked(ImplicitLocOpBuilder &b, Value codes, FormatAttr format,
                       int64_t axis) {
  int64_t width = format.getTraits().codeWidth;
  Sizes sizes = getSizes(b, codes);
  Scalar length(b, buildIndex(b, sizes[axis]));
  if (auto known = dyn_cast<Attribute>(sizes[axis]))
    sizes[axis] =
        b.getIndexAttr((cast<IntegerAttr>(known).getInt() * width + 7) / 8);
  else
    sizes[axis] = Value((length * width + 7) / 8);

  return buildIndexed(b, sizes, {}, [&](ValueRange) {
    SmallVector<Value> at = buildPositions(b, sizes.size());
    Scalar padding(b,
                   format.emitEncode(b, Scalar::real(b, 0),
                                     {Scalar::real(b, 1), nullptr, at.back()}));
    Scalar byte(b, at[axis]), window = Scalar::integer(b, 0);
    bool isAligned = 8 % width == 0;
    int64_t count = countCodesInByte(width);
    Scalar first = isAligned ? byte * count : byte * 8 / width;
    for (int64_t offset : llvm::seq(count)) {
      Scalar exists = first + offset < length;
      at[axis] = exists.select(first + offset, first);
      Scalar code(b, tensor::ExtractOp::create(b, codes, at));
      window = window << width |
               (exists.select(code, padding).toInteger() & ((1 << width) - 1));
    }
    if (!isAligned)
      window = window >> (count * width - 8 - (byte * 8 % width).toInteger());
    return window.toInteger(8);
  });
}

Value qdq::buildUnpacked(ImplicitLocOpBuilder &b, Value bytes,
                         FormatAttr format, int64_t axis, OpFoldResult length) {
  FormatTraits traits = format.getTraits();
  int64_t width = traits.codeWidth;
  Sizes sizes = getSizes(b, bytes);
  sizes[axis] = length;
  AffineExpr place = b.getAffineDimExpr(axis);
  auto readAt = [&](AffineExpr byte) {
    AffineMap map = b.getMultiDimIdentityMap(sizes.size());
    return IndexedTensor{bytes, map.replace(place, byte, sizes.size(), 0)};
  };
  SmallVector<IndexedTensor> inputs = {readAt(place.floorDiv(8 / width))};
  if (8 % width != 0)
    inputs = {readAt((place * width).floorDiv(8)),
              readAt((place * width + width - 1).floorDiv(8))};

  return buildIndexed(b, sizes, inputs, [&](ValueRange x) {
    auto widen = [&](Value byte) {
      return Scalar(b, byte).toInteger(32, /*isSigned=*/false);
    };
    Scalar window =
        x.size() == 1 ? widen(x[0]) : widen(x[0]) << 8 | widen(x[1]);
    int64_t numBits = 8 * static_cast<int64_t>(x.size());
    Scalar start = Scalar(b, buildPosition(b, axis)).toInteger() * width & 7;
    Scalar code =
        traits.hasSignedCodes
            ? window << (start + (32 - numBits)) >> (32 - width)
            : window >> (numBits - width - start) & ((1 << width) - 1);
    return code.toInteger(8);
  });
}

static Scalar buildLong(ImplicitLocOpBuilder &b, int64_t number) {
  return {b, arith::ConstantIntOp::create(b, number, 64)};
}

Value qdq::buildIndices(ImplicitLocOpBuilder &b, Value codes,
                        FormatAttr format) {
  Digits digits = format.getDigits();
  Sizes sizes = getSizes(b, codes);
  sizes.pop_back();
  return buildIndexed(b, sizes, {}, [&](ValueRange) {
    SmallVector<Value> at = buildPositions(b, sizes.size());
    at.emplace_back();
    Scalar index = Scalar::integer(b, 0).toInteger(digits.indexWidth);
    for (auto [number, place] : llvm::enumerate(digits.places)) {
      at.back() = buildIndex(b, static_cast<int64_t>(number));
      Scalar code(b, tensor::ExtractOp::create(b, codes, at));
      index = index + code.toInteger(digits.indexWidth, /*isSigned=*/false) *
                          buildLong(b, place).toInteger(digits.indexWidth);
    }
    return index;
  });
}

Value qdq::buildCodesOfIndices(ImplicitLocOpBuilder &b, Value indices,
                               FormatAttr format) {
  Digits digits = format.getDigits();
  Sizes sizes = getSizes(b, indices);
  auto lastAxis = static_cast<int64_t>(sizes.size());
  sizes.push_back(b.getIndexAttr(static_cast<int64_t>(digits.places.size())));
  AffineMap map = b.getMultiDimIdentityMap(sizes.size()).dropResult(lastAxis);
  return buildIndexed(b, sizes, IndexedTensor{indices, map}, [&](ValueRange x) {
    Scalar index = Scalar(b, x[0]).toInteger(64);
    cf::AssertOp::create(
        b,
        arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index,
                              buildLong(b, llvm::product_of(digits.radices))),
        "an index is outside the codebook of " + format.getUserName());
    Scalar position(b, buildPosition(b, lastAxis)),
        code = Scalar::integer(b, 0);
    for (auto [number, radix, place] :
         llvm::enumerate(digits.radices, digits.places))
      code = position.equals(number).select(
          (index / buildLong(b, place) % radix).toInteger(), code);
    return code.toInteger(format.getStorageType().getIntOrFloatBitWidth());
  });
}

Value qdq::buildDecoded4Bit(ImplicitLocOpBuilder &b, Value bytes,
                            Value magnitudes, FormatAttr format, int64_t length,
                            RankedTensorType type) {
  bool hasRows = type.getRank() == 2 && type.getDimSize(1) % length == 0;
  SmallVector<int64_t> shape = {type.getNumElements()}, block = {length};
  if (hasRows) {
    shape.assign(type.getShape().begin(), type.getShape().end());
    block = {1, length};
  }
  auto divideRows = [&](Value tensor, int64_t divisor) {
    SmallVector<int64_t> sizes = shape;
    sizes.back() = llvm::divideCeilSigned(sizes.back(), divisor);
    return buildReshape(b, tensor,
                        getAsIndexOpFoldResult(b.getContext(), sizes));
  };
  Value codes = UnpackOp::create(b, RankedTensorType::get(shape, b.getI8Type()),
                                 divideRows(bytes, 2), format, hasRows);
  Value weight = DequantizeOp::create(b, type.clone(shape), codes,
                                      divideRows(magnitudes, length), nullptr,
                                      format, b.getDenseI64ArrayAttr(block));
  return hasRows ? weight
                 : buildReshape(
                       b, weight,
                       getAsIndexOpFoldResult(b.getContext(), type.getShape()));
}

Value qdq::buildExpandedScales(ImplicitLocOpBuilder &b, Value codes,
                               Value magnitudes, Value table, Value offset,
                               int64_t length) {
  AffineExpr element = b.getAffineDimExpr(0);
  IndexedTensor inputs[] = {
      {codes, AffineMap::get(1, 0, element)},
      {magnitudes, AffineMap::get(1, 0, element.floorDiv(length))},
      {offset, getBroadcastMap(offset, 1)}};
  return buildIndexed(b, getSizes(b, codes), inputs, [&](ValueRange v) {
    Value code = Scalar(b, v[0]).toInteger(32, /*isSigned=*/false).toIndex();
    Scalar share(b, tensor::ExtractOp::create(b, table, code));
    return share * Scalar(b, v[1]) + Scalar(b, v[2]);
  });
}
