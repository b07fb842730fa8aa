//===- ShuffleButterflies.cpp - Rotations within a warp -------------------===//

#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/IR/Reads.h"
#include "qdq/Codegen/Transforms/GpuBuilder.h"

#include "mlir/IR/IRMapping.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_SHUFFLEBUTTERFLIESPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
using linalg::GenericOp;

/// A warp holds this many neighbors, even in vectors of four.
static constexpr int64_t kMostShuffledElements = 128;

static bool readsOwnPosition(tensor::ExtractOp read, unsigned rank) {
  SmallVector<Value> indices = read.getIndices();
  if (indices.size() != rank)
    return false;
  indices.back() = matchExchange(read).position;
  ArrayRef<int64_t> shape = read.getTensor().getType().getShape();
  return llvm::all_of(llvm::seq(rank), [&](unsigned axis) {
    auto position = indices[axis].getDefiningOp<linalg::IndexOp>();
    return position ? position.getDim() == axis
                    : shape[axis] == 1 && isZeroInteger(indices[axis]);
  });
}

/// The tensor whose elements `op` exchanges within a warp's reach, or null.
static Value matchButterfly(GenericOp op) {
  auto reads = llvm::to_vector(op.getOps<tensor::ExtractOp>());
  if (reads.empty() || !op.isAllParallelLoops() || op.getNumLoops() == 0 ||
      op.getNumDpsInputs() > 0 || !op.getIndexingMapsArray()[0].isIdentity() ||
      op.payloadUsesValueFromOperand(op.getDpsInitOperand(0)))
    return nullptr;
  TypedValue<RankedTensorType> source = reads[0].getTensor();
  int64_t span = 1, length = op.getStaticLoopRanges().back();
  for (tensor::ExtractOp read : reads) {
    if (read.getTensor() != source || !readsOwnPosition(read, op.getNumLoops()))
      return nullptr;
    span = std::max<int64_t>(span,
                             llvm::NextPowerOf2(matchExchange(read).distance));
  }
  ImplicitLocOpBuilder b(op.getLoc(), op);
  bool fits = span > 1 && span <= kMostShuffledElements && length > 0 &&
              length % span == 0 &&
              isa<FloatType>(source.getType().getElementType()) &&
              llvm::equal(getSizes(b, source), getSizes(b, op.getResult(0)),
                          isSameSize);
  return fits ? source : Value();
}

static void shuffleButterfly(GenericOp op) {
  Value source = getGPU(op) ? matchButterfly(op) : nullptr;
  if (!source)
    return;
  cuda::GpuBuilder b(op);
  auto buildElement = [&](ValueRange x) {
    IRMapping clones;
    for (Operation &inner : op.getBody()->without_terminator()) {
      auto read = dyn_cast<tensor::ExtractOp>(inner);
      if (!read)
        b.clone(inner, clones);
      else if (int64_t distance = matchExchange(read).distance)
        clones.map(read,
                   kernel::ExchangeOp::create(b, x[0], distance).getResult());
      else
        clones.map(read, x[0]);
    }
    return clones.lookupOrDefault(op.getBody()->getTerminator()->getOperand(0));
  };
  op.getResult(0).replaceAllUsesWith(buildIndexed(
      b, getSizes(b, op.getResult(0)),
      IndexedTensor{source, b.getMultiDimIdentityMap(op.getNumLoops())},
      buildElement));
}

namespace {
struct ShuffleButterfliesPass
    : cuda::impl::ShuffleButterfliesPassBase<ShuffleButterfliesPass> {
  void runOnOperation() override {
    getOperation().walk(shuffleButterfly);
    eraseDeadOps(getOperation());
  }
};
} // namespace
