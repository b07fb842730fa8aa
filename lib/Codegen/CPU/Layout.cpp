//===- Layout.cpp - How tensors and tiles lie in memory -------------------===//

#include "Layout.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

Terms cpu::getTerms(RankedTensorType packed) {
  bool isNarrow = cast<PackedAttr>(packed.getEncoding()).getIsNarrow();
  if (packed.getElementType().isInteger())
    return isNarrow ? Terms::Nibbles : Terms::Bytes;
  return isNarrow ? Terms::BFloats : Terms::Reals;
}

Index cpu::getTensorBytes(ImplicitLocOpBuilder &b, Value tensor) {
  RankedTensorType type = getTensorType(tensor);
  if (!type.getEncoding())
    return Index(b, buildProduct(b, getSizes(b, tensor))) *
           getByteWidth(type.getElementType());
  // No instruction set has larger strips than this one.
  Tile tile = getTile(qdqrt::InstructionSet::Generic, getTerms(type));
  ArrayRef<int64_t> shape = type.getShape();
  return tile.getBytes(Index(b, shape.back())) *
         llvm::divideCeilSigned(shape[shape.size() - 2], kStripColumns) *
         llvm::product_of(shape.drop_back(2));
}

Type Tile::getLhsType(Builder &b) const {
  return terms == Terms::Reals ? Type(b.getF32Type())
                               : b.getIntegerType(32 / depth);
}

Type Tile::getRhsType(Builder &b) const {
  return isInteger() ? b.getI8Type() : getLhsType(b);
}

Type Tile::getSumType(Builder &b) const {
  return isInteger() ? Type(b.getI32Type()) : b.getF32Type();
}

Index Tile::getPanelBytes(Index length) const {
  switch (terms) {
  case Terms::Reals:
    return length * (4 * kStripColumns);
  case Terms::BFloats:
    return length.roundUp(2) * (2 * kStripColumns);
  case Terms::Bytes:
    return length.roundUp(4) * kStripColumns;
  case Terms::Nibbles:
    return length * (kStripColumns / 2);
  }
  llvm_unreachable("unknown terms");
}

Index Tile::getBytes(Index length) const {
  return getPanelBytes(length) +
         (terms == Terms::Bytes ? kStripColumns * 4 : 0);
}

Tile cpu::getTile(qdqrt::InstructionSet isa, Terms terms) {
  bool isInteger = terms >= Terms::Bytes;
  if (isa == qdqrt::InstructionSet::AVX512VNNI)
    return {terms, 6, 64, 16, isInteger ? 4 : terms == Terms::BFloats ? 2 : 1};
  // Without VNNI the only instruction for bytes saturates, so the terms are
  // widened to 16 bits.
  bool isAVX2 = isa == qdqrt::InstructionSet::AVX2;
  return {isInteger ? terms : Terms::Reals, isAVX2 ? 6 : 2, 16, isAVX2 ? 8 : 4,
          isInteger ? 2 : 1};
}
