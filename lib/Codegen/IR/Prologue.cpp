//===- Prologue.cpp - Rows that come first in a GPU kernel ----------------===//

#include "qdq/Codegen/IR/Prologue.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;

StageRange qdq::getConfiguredStages(FuncOp kernel, Attribute config) {
  if (auto rows = dyn_cast<GpuRowsAttr>(config))
    return {rows.getStage(), rows.getStage()};
  auto gemv = dyn_cast<GpuGemvAttr>(config);
  auto attention = dyn_cast<GpuAttentionAttr>(config);
  bool runsPrologue = (gemv && gemv.getPrologueLanes() > 0) ||
                      (attention && attention.getPrologueLanes() > 0);
  unsigned main = kernel.getPrologue().size();
  return {runsPrologue ? 0 : main, main};
}

bool qdq::hasOrderedReductions(RowsOp rows) {
  return llvm::any_of(getMembers(rows.getRegion()), [](linalg::GenericOp op) {
    return isReduction(op) && isOrdered(op);
  });
}

int64_t qdq::countRowBytes(Value result) {
  int64_t bytes = getByteWidth(getElementTypeOrSelf(result));
  for (int64_t size : getTensorType(result).getShape())
    bytes *= std::max<int64_t>(size, 1);
  return llvm::alignTo(bytes, cuda::kChunkBytes);
}

static bool hasFlags(RowsOp rows) {
  return llvm::any_of(getMembers(rows.getRegion()),
                      [](Operation *op) { return reducesByStoring(op); });
}

bool qdq::fitsOneBlock(ArrayRef<RowsOp> prologue, int64_t lanes) {
  // Which leaves room for a second block on every GPU.
  constexpr int64_t kMostBytes = 48 << 10;
  if (prologue.size() != 1)
    return false;
  RowsOp rows = prologue.front();
  int64_t length = rows.getStaticLength().value_or(0);
  int64_t bytes = hasOrderedReductions(rows) ? length * 4 : 0;
  for (Value result : rows.getResults()) {
    // Its last axis would be taken for one of length 1.
    if (length > 1 && getTensorType(result).getNumDynamicDims() >
                          rows.getLoops().rowLoops.size())
      return false;
    bytes += countRowBytes(result);
  }
  return length > 0 && length % lanes == 0 && bytes <= kMostBytes &&
         length <= cuda::kMostBlockElements && !hasFlags(rows) &&
         rows.getLoops().middleLoops.empty() &&
         getExchangeSpan(rows) <= cuda::kWarpThreads * lanes;
}

bool qdq::isComputableAnywhere(ArrayRef<RowsOp> prologue, int64_t lanes) {
  return llvm::all_of(prologue, [&](RowsOp rows) {
    std::optional<int64_t> length = rows.getStaticLength();
    return length && *length % lanes == 0 && !rows.hasReductions() &&
           !hasFlags(rows) && getExchangeSpan(rows) == 1;
  });
}
