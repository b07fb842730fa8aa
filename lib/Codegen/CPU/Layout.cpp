//===- Layout.cpp - How tensors and tiles lie in memory -------------------===//

#include "Layout.h"
#include "qdq/Codegen/CPU/CPUDialect.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

Index cpu::getStripPanelBytes(Index depth, bool isInteger, bool hasNibbles) {
  return (hasNibbles ? depth / 2 : isInteger ? depth.roundUp(4) : depth * 4) * kStripColumns;
}

Index cpu::getStripBytes(Index depth, bool isInteger, bool hasNibbles) {
  return getStripPanelBytes(depth, isInteger, hasNibbles) + (hasNibbles ? 0 : kStripColumns * 4);
}

Index cpu::getTensorBytes(ImplicitLocOpBuilder &b, Value tensor) {
  RankedTensorType type = getTensorType(tensor);
  if (!type.getEncoding())
    return Index(b, buildProduct(b, getSizes(b, tensor))) *
           getByteWidth(type.getElementType());
  ArrayRef<int64_t> shape = type.getShape();
  return getStripBytes(Index(b, shape.back()),
                       type.getElementType().isInteger(), cast<PackedAttr>(type.getEncoding()).getHasNibbles()) *
         llvm::divideCeilSigned(shape[shape.size() - 2], kStripColumns) *
         llvm::product_of(shape.drop_back(2));
}

Type Tile::getLhsType(Builder &b) const {
  return isInteger ? Type(b.getIntegerType(32 / depth)) : b.getF32Type();
}

Type Tile::getRhsType(Builder &b) const {
  return isInteger ? Type(b.getI8Type()) : b.getF32Type();
}

Type Tile::getSumType(Builder &b) const {
  return isInteger ? Type(b.getI32Type()) : b.getF32Type();
}

Tile cpu::getTile(qdqrt::InstructionSet isa, bool isInteger) {
  // Without VNNI the only instruction for bytes saturates, so the terms are
  // widened to 16 bits.
  switch (isa) {
  case qdqrt::InstructionSet::AVX512VNNI:
    return {isInteger, 6, 64, 16, isInteger ? 4 : 1};
  case qdqrt::InstructionSet::AVX2:
    return {isInteger, 6, 16, 8, isInteger ? 2 : 1};
  case qdqrt::InstructionSet::Generic:
    return {isInteger, 2, 16, 4, isInteger ? 2 : 1};
  }
  llvm_unreachable("unknown instruction set");
}
