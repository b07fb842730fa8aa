//===- ConfigChecks.cpp - Whether a configuration suits its kernel --------===//

#include "ConfigChecks.h"
#include "qdq/Codegen/IR/LoopNest.h"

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

/// GPU kernels read both operands in whole chunks along K.
static StringRef findUnpreparedOperand(MatmulOp op) {
  MatmulLoops loops = op.getLoops();
  auto isPrepared = [&](MatmulOperand operand) {
    auto [tensor, map] = operand.values;
    return isa<BlockArgument>(tensor) && !operand.zeroPoint.tensor &&
           !isEncoded(tensor) && map.getNumResults() > 0 &&
           map.getResults().back() ==
               getAffineDimExpr(loops.kLoop, op.getContext());
  };
  Type type = getElementTypeOrSelf(op.getLhs().values.tensor);
  int64_t chunk = cuda::kChunkBytes / getByteWidth(type);
  if (!isPrepared(op.getLhs()) ||
      !(isPrepared(op.getRhs()) || op.dequantizesRhs()) ||
      type != getElementTypeOrSelf(op.getRhs().values.tensor) ||
      LoopNest(op).getStaticSize(loops.kLoop).value_or(0) % chunk != 0)
    return "operands as qdq-cuda-prepare-matmuls leaves them";
  return {};
}

static StringRef findObstacle(MatmulOp op, GpuGemmAttr config) {
  if (config.getWarpgroup() && op.getLhsType().isF32())
    return "operands of 8 or 16 bits";
  if (LoopNest(op).getStaticSize(op.getN()).value_or(1) % config.getLanes() !=
      0)
    return "a static N that its lanes divide";
  return findUnpreparedOperand(op);
}

static StringRef findObstacle(MatmulOp op, GpuGemvAttr config) {
  int64_t sizeK = LoopNest(op).getStaticSize(op.getLoops().kLoop).value_or(0);
  int64_t runBytes =
      config.getRun() * op.getLhsType().getIntOrFloatBitWidth() / 8;
  if (!op.getBatch().empty())
    return "a matmul without batch loops";
  if (sizeK == 0 || sizeK % config.getRun() != 0 ||
      runBytes % cuda::kChunkBytes != 0)
    return "a static K that its run divides, and a run of whole 16 bytes";
  return findUnpreparedOperand(op);
}

static StringRef findObstacle(RowsOp rows, GpuRowsAttr config) {
  if (rows.hasReductions() != (config.getTeam() > 0))
    return "reductions if it has a team, and none otherwise";
  RowLoops loops = rows.getLoops();
  LoopNest nest(getMembers(rows.getRegion()).front());
  std::optional<int64_t> bound =
      loops.laneLoop ? nest.getStaticSize(*loops.laneLoop) : 1;
  if (config.getMaxLength() > 0)
    bound = config.getMaxLength();
  if (config.getUnrolled() &&
      (!loops.middleLoops.empty() || !bound || *bound > kSegmentElements))
    return "rows of one loop and of at most 2048 elements, to unroll them";
  return {};
}

template <typename StageOp, typename Config>
static StringRef findObstacle(StageOp, Config) {
  return {};
}

template <typename StageOp, bool IsForGPU>
static auto checkAs(FuncOp kernel) {
  return [=](auto config) mutable -> LogicalResult {
    auto refuse = [&] {
      return kernel.emitOpError() << "cannot take " << config;
    };
    auto stage = dyn_cast<StageOp>(kernel.getStages().front());
    if (!stage || IsForGPU != static_cast<bool>(getGPU(kernel)))
      return refuse() << ", which is for '" << StageOp::getOperationName()
                      << "' on " << (IsForGPU ? "a GPU" : "the CPU");
    StringRef obstacle = findObstacle(stage, config);
    return obstacle.empty() ? success()
                            : refuse() << ", which needs " << obstacle;
  };
}

LogicalResult kernel::verifyConfig(FuncOp kernel, Attribute config) {
  return TypeSwitch<Attribute, LogicalResult>(config)
      .Case<CpuGemmAttr>(checkAs<MatmulOp, false>(kernel))
      .Case<CpuAttentionAttr>(checkAs<AttentionOp, false>(kernel))
      .Case<CpuRowsAttr, CpuColumnsAttr>(checkAs<RowsOp, false>(kernel))
      .Case<CpuScatterAttr>(checkAs<ScatterOp, false>(kernel))
      .Case<GpuGemmAttr, GpuGemvAttr>(checkAs<MatmulOp, true>(kernel))
      .Case<GpuRowsAttr>(checkAs<RowsOp, true>(kernel))
      .Case<GpuScatterAttr>(checkAs<ScatterOp, true>(kernel))
      .Default([&](Attribute) {
        return kernel.emitOpError()
               << "has " << config << ", which is no configuration";
      });
}
