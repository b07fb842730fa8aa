//===- Indexing.cpp - Reads at positions that a tensor holds --------------===//

#include "Loops.h"
#include "Lowering.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// Reads `source` with `indices[i]` along `axes[i]`. The index tensors
/// broadcast to `indexRank` axes of the result, from `firstIndexAxis` on; the
/// other axes of `source` fill the rest in order.
static Value buildGather(Lowering &l, Value source, ValueRange indices,
                         ArrayRef<int64_t> axes, int64_t firstIndexAxis,
                         const Twine &message, bool wraps) {
  ImplicitLocOpBuilder &b = l.b;
  int64_t indexRank = 0;
  for (Value index : indices)
    indexRank = std::max(indexRank, getTensorType(index).getRank());
  RankedTensorType sourceType = getTensorType(source);
  if (sourceType.getElementType() != l.type ||
      axes.back() >= sourceType.getRank() ||
      sourceType.getRank() + indexRank !=
          l.getRank() + static_cast<int64_t>(axes.size()))
    return nullptr;

  SmallVector<IndexedTensor> inputs;
  SmallVector<Value> limits;
  for (auto [index, axis] : llvm::zip_equal(indices, axes)) {
    AffineMap map = getBroadcastMap(index, firstIndexAxis + indexRank);
    inputs.push_back({index, AffineMap::get(l.getRank(), 0, map.getResults(),
                                            b.getContext())});
    limits.push_back(buildIndex(b, getSize(b, source, axis)));
  }
  return buildIndexed(b, l.sizes, inputs, [&](ValueRange elements) {
    SmallVector<Value> position;
    for (int64_t axis : llvm::seq(l.getRank()))
      if (axis < firstIndexAxis || axis >= firstIndexAxis + indexRank)
        position.push_back(buildPosition(b, axis));
    for (auto [element, axis, limit] : llvm::zip_equal(elements, axes, limits))
      position.insert(position.begin() + axis,
                      l.checkIndex(element, limit, message, wraps));
    return tensor::ExtractOp::create(b, source, position);
  });
}

static Value lowerEmbedding(Lowering &l) {
  Value table = l.op.getTensor("weight"), ids = l.op.getTensor("indices");
  if (!table || !holdsIndices(ids))
    return nullptr;
  return buildGather(l, table, ids, {0}, 0,
                     "a token id is out of range for the rows of the embedding",
                     /*wraps=*/false);
}

static Value lowerIndexSelect(Lowering &l) {
  Value self = l.op.getTensor("self"), index = l.getWithAxis("index");
  std::optional<int64_t> axis = l.getAxis("dim", l.getRank());
  if (!self || !holdsIndices(index) || !axis)
    return nullptr;
  return buildGather(l, self, index, {*axis}, *axis,
                     "an index of index_select is out of range",
                     /*wraps=*/false);
}

static Value lowerIndex(Lowering &l) {
  SmallVector<Value> indices;
  SmallVector<int64_t> axes;
  SmallVector<OpFoldResult> items = l.op.getList("indices");
  for (auto [axis, item] : llvm::enumerate(items)) {
    if (!item)
      continue;
    if (!holdsIndices(indices.emplace_back(dyn_cast<Value>(item))))
      return nullptr;
    axes.push_back(static_cast<int64_t>(axis));
  }
  Value self = l.op.getTensor("self");
  if (!self || axes.empty())
    return nullptr;
  // As in NumPy, indices that are not adjacent move to the front.
  bool areAdjacent =
      axes.back() - axes.front() + 1 == static_cast<int64_t>(axes.size());
  return buildGather(l, self, indices, axes, areAdjacent ? axes.front() : 0,
                     "an index is out of range", /*wraps=*/true);
}

static Value lowerGather(Lowering &l) {
  auto self = l.getWithAxis("self"), index = l.getWithAxis("index");
  int64_t rank = self ? self.getType().getRank() : 0;
  std::optional<int64_t> axis = l.getAxis("dim", rank);
  if (!axis || !holdsIndices(index) || index.getType().getRank() != rank)
    return nullptr;
  return l.conform(mapTensors(l.b, index, [&](ValueRange x) {
    SmallVector<Value> at = l.positions(rank);
    at[*axis] = l.convert(x[0], l.b.getIndexType());
    return l.readChecked(self, at);
  }));
}

static Value lowerOneHot(Lowering &l) {
  auto classes = l.op.getTensor("self");
  int64_t axis = l.getRank() - 1;
  if (!holdsIndices(classes) || classes.getType().getRank() != axis)
    return nullptr;
  AffineMap map = l.b.getMultiDimIdentityMap(l.getRank()).dropResult(axis);
  return buildIndexed(
      l.b, l.sizes, IndexedTensor{classes, map}, [&](ValueRange x) {
        Scalar hot = l.checkIndex(x[0], l.index(l.sizes.back()),
                                  "a class of one_hot is out of range");
        return l.convert(hot.equals(l.position(axis)), l.type);
      });
}

void aten::addIndexingLowerings(LoweringTable &table) {
  table.add("embedding", lowerEmbedding);
  table.add("gather", lowerGather);
  table.add("index.Tensor", lowerIndex);
  table.add("index_select", lowerIndexSelect);
  table.add("one_hot", lowerOneHot);
}
