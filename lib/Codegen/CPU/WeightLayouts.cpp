//===- WeightLayouts.cpp - Copies of weights for the kernels --------------===//

#include "WeightLayouts.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"

using namespace mlir;
using namespace mlir::qdq;

Value cpu::buildPackedCopy(ImplicitLocOpBuilder &b,
                           ArrayRef<OpFoldResult> sizes, IndexedTensor source,
                           PackedAttr encoding) {
  Value packed =
      buildIndexed(b, sizes, source, [](ValueRange x) { return x[0]; });
  Type type = getTensorType(packed).cloneWithEncoding(encoding);
  packed.setType(type);
  packed.getDefiningOp<linalg::GenericOp>().getOutputs()[0].setType(type);
  return packed;
}

IndexedTensor cpu::buildPanels(ImplicitLocOpBuilder &b, IndexedTensor source,
                               unsigned axis) {
  Value tensor = source.tensor;
  Sizes sizes = getSizes(b, tensor);
  int64_t numColumns = getTensorType(tensor).getDimSize(axis);
  auto rank = static_cast<int64_t>(sizes.size());
  sizes.erase(sizes.begin() + axis);
  sizes.insert(sizes.begin(), b.getIndexAttr(llvm::divideCeilSigned(
                                  numColumns, kPanelColumns)));
  sizes.push_back(b.getIndexAttr(kPanelColumns));
  Value panels = buildIndexed(b, sizes, {}, [&](ValueRange) {
    SmallVector<Value> at;
    for (int64_t each : llvm::seq<int64_t>(1, rank))
      at.push_back(buildPosition(b, each));
    Scalar column = Scalar(b, buildPosition(b, 0)) * kPanelColumns +
                    Scalar(b, buildPosition(b, rank));
    at.insert(at.begin() + axis, numColumns % kPanelColumns == 0
                                     ? column
                                     : column.atMost(numColumns - 1));
    return tensor::ExtractOp::create(b, tensor, at);
  });
  AffineExpr column = source.map.getResult(axis);
  AffineMap map = source.map.dropResult(axis).insertResult(
      column.floorDiv(kPanelColumns), 0);
  return {panels, map.insertResult(column % kPanelColumns, rank)};
}
