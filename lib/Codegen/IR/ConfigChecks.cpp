//===- ConfigChecks.cpp - Whether a configuration suits its kernel --------===//

#include "ConfigChecks.h"
#include "qdq/Codegen/IR/LoopNest.h"
#include "qdq/Codegen/IR/Prologue.h"
#include "qdq/Codegen/IR/Softmax.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;

// Each of these returns what the kernel would have to be, or nothing if it is.

static StringRef findObstacle(RowsOp rows, CpuColumnsAttr config) {
  RowLoops loops = rows.getLoops();
  if (!loops.laneLoop || !rows.hasReductions() ||
      !llvm::is_contained(loops.rowLoops, config.getLoop()))
    return "a reduction that leaves this loop alone";
  return {};
}

static StringRef findObstacle(RowsOp rows, CpuStencilAttr) {
  RowLoops loops = rows.getLoops();
  if (!loops.laneLoop || loops.rowLoops.empty() || rows.hasReductions())
    return "elementwise ops on several rows";
  return {};
}

static bool isInFragmentOrder(linalg::GenericOp op, Type type) {
  if (op.getNumDpsInputs() != 2 || !isa<Float16Type, BFloat16Type>(type))
    return false;
  ArrayRef<int64_t> shape = getTensorType(op.getResult(0)).getShape();
  auto words = dyn_cast<RankedTensorType>(op.getInputs()[0].getType());
  auto scales = dyn_cast<RankedTensorType>(op.getInputs()[1].getType());
  if (!words || !scales || shape.size() != 2 || scales.getRank() != 4 ||
      ShapedType::isDynamicShape(shape) || scales.getDimSize(1) <= 0)
    return false;
  int64_t numTiles = llvm::divideCeilSigned(shape[0], cuda::kMmaM);
  int64_t numGroups = scales.getDimSize(1);
  return words.getElementType().isInteger(32) &&
         isa<FloatType>(scales.getElementType()) &&
         shape[1] % cuda::kLineElements == 0 &&
         shape[1] % (numGroups * cuda::kLeastCodeGroup) == 0 &&
         words.getShape().equals({numTiles, shape[1] / cuda::kLineElements,
                                  cuda::kWarpThreads, 4}) &&
         scales.getShape().equals({numTiles, numGroups, cuda::kMmaM / 2, 2});
}

static StringRef findUnpreparedOperand(MatmulOp op) {
  auto isPlain = [](const MatmulOperand &operand) {
    return !operand.zeroPoint.tensor && !isEncoded(operand.values.tensor);
  };
  int64_t chunk = cuda::kChunkBytes / getByteWidth(op.getCommonType());
  std::optional<int64_t> sizeK =
      LoopNest(op).getStaticSize(op.getLoops().kLoop);
  bool isRagged = op->hasAttr(kRaggedAttrName) && !op.dequantizesRhs();
  if (!isPlain(op.getLhs()) || !isPlain(op.getRhs()) || op.getK().size() > 1 ||
      (!isRagged && sizeK.value_or(0) % chunk != 0) ||
      (op.getFragments() &&
       !isInFragmentOrder(op.getFragments(), op.getCommonType())))
    return "operands as qdq-cuda-prepare-matmuls leaves them";
  return {};
}

static StringRef findObstacle(MatmulOp op, GpuGemmAttr config) {
  if (config.getWarpgroup() && op.getCommonType().isF32())
    return "operands of 8 or 16 bits";
  if (LoopNest(op).getStaticSize(op.getN()).value_or(1) % config.getLanes() !=
      0)
    return "a static N that its lanes divide";
  if (config.getSplitK() > 1 &&
      (!op.getBatch().empty() ||
       !llvm::hasSingleElement(op->getBlock()->getOps<MatmulOp>())))
    return "one matmul without batch loops, to split its K";
  // Of a slice's codes, which take a quarter of the bytes of their floats.
  int64_t numChunks =
      config.getN() * config.getKBytes() / 4 / cuda::kChunkBytes;
  if (op.getFragments() && (config.getKBytes() < 2 * cuda::kLineElements ||
                            numChunks % config.getNumThreads() != 0))
    return "a weight that is not in fragment order, as its threads cannot "
           "share whole lines of that";
  return findUnpreparedOperand(op);
}

static StringRef findObstacle(MatmulOp op, GpuGemvAttr config) {
  int64_t sizeK = LoopNest(op).getStaticSize(op.getLoops().kLoop).value_or(0);
  int64_t runBytes = config.getRun() * getByteWidth(op.getCommonType());
  if (!op.getBatch().empty())
    return "a matmul without batch loops";
  if (sizeK == 0 || sizeK % config.getRun() != 0 ||
      runBytes % cuda::kChunkBytes != 0)
    return "a static K that its run divides, and a run of whole 16 bytes";
  if (op.getFragments() &&
      config.getRun() * cuda::kQuadThreads != cuda::kLineElements)
    return "a weight that is not in fragment order, which has runs of 16";
  if (config.getPrologueLanes() > 0 &&
      (!LoopNest(op).getStaticSize(op.getN()) ||
       !fitsOneBlock(op->getParentOfType<FuncOp>().getPrologue(),
                     config.getPrologueLanes())))
    return "a static N, and a prologue of one row that a block can hold";
  return findUnpreparedOperand(op);
}

static StringRef findObstacle(AttentionOp op, GpuAttentionAttr config) {
  std::optional<Softmax> softmax =
      Softmax::match(op.getOutput().getLhs().values.tensor);
  if (!softmax || op.getScores().getCommonType().isInteger() ||
      op.getOutput().getCommonType().isInteger() ||
      !softmax->isAllOf(getMembers(op.getSoftmax().getRegion())))
    return "a plain softmax between matmuls of floats";
  if (softmax->isQuantized && config.getSplitBlocks() > 0)
    return "weights that are not quantized";
  for (int64_t width : {op.getKeyWidth(), op.getValueWidth()})
    if (width < 1 || width > cuda::kMostHeadWidth)
      return "heads of a static width up to 256";
  if (op.getValueWidth() % config.getLanes() != 0)
    return "values whose width its lanes divide";
  if (config.getPrologueLanes() > 0 &&
      !isComputableAnywhere(op->getParentOfType<FuncOp>().getPrologue(),
                            config.getPrologueLanes()))
    return "an elementwise prologue, whose static rows its lanes divide";
  return {};
}

static StringRef findObstacle(RowsOp rows, GpuRowsAttr config) {
  if (rows.hasReductions() != (config.getTeam() > 0))
    return "reductions if it has a team, and none otherwise";
  std::optional<int64_t> bound = rows.getStaticLength();
  if (config.getMaxLength() > 0)
    bound = config.getMaxLength();
  bool hasWholeWarps =
      config.getTeam() >= cuda::kWarpThreads && config.getMaxLength() == 0;
  if (config.getUnrolled() &&
      (!rows.getLoops().middleLoops.empty() || !bound ||
       *bound > (hasWholeWarps ? cuda::kMostBlockElements : kSegmentElements)))
    return "rows of one loop and of at most 2048 elements, or 16384 for whole "
           "warps, to unroll them";
  if (config.getTeam() > cuda::kWarpThreads && hasOrderedReductions(rows) &&
      !(config.getUnrolled() && hasWholeWarps))
    return "no float sums, which a block takes only in unrolled rows of a "
           "static length";
  int64_t together = std::min(
      config.getTeam() > 0 ? config.getTeam() : INT64_MAX, cuda::kWarpThreads);
  if (getExchangeSpan(rows) > together * config.getLanes())
    return "exchanges that stay within a team and a warp";
  return {};
}

template <typename StageOp, typename Config>
static StringRef findObstacle(StageOp, Config) {
  return {};
}

template <typename StageOp, bool IsForGPU>
static auto checkAs(FuncOp kernel, ArrayRef<Operation *> stages) {
  return [=](auto config) mutable -> LogicalResult {
    auto refuse = [&] {
      return kernel.emitOpError() << "cannot take " << config;
    };
    if (stages.empty() || !isa<StageOp>(stages.front()) ||
        IsForGPU != static_cast<bool>(getGPU(kernel)))
      return refuse() << ", which is for '" << StageOp::getOperationName()
                      << "' on " << (IsForGPU ? "a GPU" : "the CPU");
    for (Operation *stage : stages)
      if (StringRef obstacle = findObstacle(cast<StageOp>(stage), config);
          !obstacle.empty())
        return refuse() << ", which needs " << obstacle;
    return success();
  };
}

static LogicalResult verifyConfig(FuncOp kernel, Attribute config) {
  SmallVector<Operation *> all = kernel.getStages();
  ArrayRef<Operation *> stages =
      ArrayRef(all).drop_front(kernel.getPrologue().size());
  if (auto rows = dyn_cast<GpuRowsAttr>(config))
    stages = ArrayRef(all)
                 .drop_front(std::min<size_t>(rows.getStage(), all.size()))
                 .take_front();
  return TypeSwitch<Attribute, LogicalResult>(config)
      .Case<CpuGemmAttr>(checkAs<MatmulOp, false>(kernel, stages))
      .Case<CpuAttentionAttr>(checkAs<AttentionOp, false>(kernel, stages))
      .Case<CpuRowsAttr, CpuColumnsAttr, CpuStencilAttr>(
          checkAs<RowsOp, false>(kernel, stages))
      .Case<CpuScatterAttr>(checkAs<ScatterOp, false>(kernel, stages))
      .Case<GpuGemmAttr, GpuGemvAttr>(checkAs<MatmulOp, true>(kernel, stages))
      .Case<GpuAttentionAttr>(checkAs<AttentionOp, true>(kernel, stages))
      .Case<GpuRowsAttr>(checkAs<RowsOp, true>(kernel, stages))
      .Case<GpuScatterAttr>(checkAs<ScatterOp, true>(kernel, stages))
      .Default([&](Attribute) {
        return kernel.emitOpError()
               << "has " << config << ", which is no configuration";
      });
}

LogicalResult kernel::verifyConfigs(FuncOp kernel) {
  StageRange former{0, INT32_MAX};
  for (Attribute config :
       kernel.getConfigs().value_or(ArrayAttr::get(kernel.getContext(), {}))) {
    if (failed(verifyConfig(kernel, config)))
      return failure();
    StageRange stages = getConfiguredStages(kernel, config);
    if (stages.first < former.first ||
        (stages.first == former.first && stages.last > former.last))
      return kernel.emitOpError()
             << "has " << config
             << " out of order; variants for all stages come first, and then "
                "those for each stage in turn";
    former = stages;
  }
  return success();
}
