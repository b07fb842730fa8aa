//===- CpuConfigs.cpp - The schedule of each kernel on a CPU --------------===//

#include "Configs.h"
#include "qdq/Codegen/IR/LoopNest.h"
#include "qdq/Codegen/IR/Reads.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

/// The accumulators of this many rows are finished while they are in the first
/// cache. At 128 keys, the same goes for the scores of this many queries. It is
/// a multiple of every target's tile.
static constexpr int64_t kChunkRows = 24;
static constexpr int64_t kMostBlockRows = 132;
/// How much of the second-level cache a block of packed rows may take.
static constexpr int64_t kBlockBytes = 256 << 10;
/// The same for a target's `weightDot`, which has more to do for each task.
static constexpr int64_t kWeightChunkRows = 32, kMostWeightBlockRows = 256;
static constexpr int64_t kWeightBlockBytes = 512 << 10;
/// Each block dequantizes the weight anew, which costs more than leaving the
/// second-level cache.
static constexpr int64_t kDequantizingBlockBytes = 2 << 20;
static constexpr int64_t kMostDequantizingRows = 4 * kMostBlockRows;
/// Up to this many rows do better to dequantize it for each row, in registers.
static constexpr int64_t kMostGemvRows = 3;
/// About how many elements or updates make a task worth handing out.
static constexpr int64_t kTaskElements = 4096;
static constexpr int64_t kScatterTaskColumns = 128;
/// With fewer neighbors than this, strided reads along a reduction are faster.
static constexpr int64_t kLeastColumns = 4;

/// The loop along which a reduction's input is adjacent, if that is not
/// reduced.
static std::optional<unsigned> findColumnLoop(kernel::RowsOp rows) {
  linalg::GenericOp root = getMembers(rows.getRegion()).front();
  RowLoops loops = rows.getLoops();
  std::optional<Read> read = findFullRead(root);
  std::optional<unsigned> loop = read ? read->getInnermostLoop() : std::nullopt;
  if (!loop || !loops.laneLoop || !rows.hasReductions() ||
      !llvm::is_contained(loops.rowLoops, *loop) ||
      LoopNest(root).getStaticSize(*loop).value_or(kLeastColumns) <
          kLeastColumns)
    return std::nullopt;
  return loop;
}

/// Whether it is elementwise, and reads a window of at least 3 x 3 that may
/// reach over a border.
static bool isStencil(kernel::RowsOp rows) {
  constexpr int64_t kLeastTaps = 9;
  int64_t numBranches = 0;
  rows->getParentOp()->walk([&](scf::IfOp) { ++numBranches; });
  RowLoops loops = rows.getLoops();
  return numBranches >= kLeastTaps && loops.laneLoop &&
         loops.rowLoops.size() > 1 && !rows.hasReductions();
}

/// Whether the right side is floats that are computed from codes.
static bool decodesWeight(kernel::MatmulOp op) {
  Operation *producer = op.getRhs().values.tensor.getDefiningOp();
  return op.dequantizesRhs() ||
         (!op.isInteger() && op.getLoops().batchLoops.empty() && producer &&
          llvm::any_of(producer->getOperandTypes(), [](Type type) {
            return getElementTypeOrSelf(type).isInteger(8);
          }));
}

static bool takesWeightDot(kernel::MatmulOp op,
                           const qdqrt::CpuTarget &target) {
  if (!op.hasPackedRhs() || op.getGroupScales())
    return false;
  qdqrt::WeightDot dot = target.chooseWeightDot(
      getTensorType(op.getRhs().values.tensor).getShape().back());
  if (op.isInteger())
    return dot != qdqrt::WeightDot::None;
  return dot == qdqrt::WeightDot::Tiles && op.getLhsType().isBF16() &&
         op.getRhsType().isBF16();
}

/// Only 32 wide registers leave room for an epilogue beside a tile. A part has
/// to come with a few steps, or its loop costs more than it hides.
static int64_t chooseOverlapParts(kernel::MatmulOp op,
                                  const qdqrt::CpuTarget &target) {
  constexpr int64_t kLeastK = 64, kLeastKOfVectors = 256;
  if (!op.hasPackedRhs() || !op.isInteger() || op.getGroupScales() ||
      target.tileN != cpu::kPanelColumns)
    return 0;
  int64_t sizeK = getTensorType(op.getRhs().values.tensor).getShape().back();
  if (sizeK < kLeastK)
    return 0;
  return cpu::kPanelColumns / cpu::kLanes *
         (sizeK < kLeastKOfVectors ? 1 : target.tileM);
}

Attribute qdq::chooseCpuConfig(kernel::FuncOp function,
                               const qdqrt::CpuTarget &target) {
  Builder b(function.getContext());
  return TypeSwitch<Operation *, Attribute>(function.getStages().front())
      .Case([&](kernel::MatmulOp op) {
        if (takesWeightDot(op, target))
          return b.getAttr<kernel::CpuGemmAttr>(
              target.name, target.weightTileM, target.weightTileN,
              kMostWeightBlockRows, kWeightBlockBytes,
              llvm::alignTo(kWeightChunkRows, target.weightTileM),
              kMostGemvRows, /*overlapParts=*/0);
        bool decodes = decodesWeight(op);
        return b.getAttr<kernel::CpuGemmAttr>(
            target.name, target.tileM, target.tileN,
            decodes ? kMostDequantizingRows : kMostBlockRows,
            decodes ? kDequantizingBlockBytes : kBlockBytes, kChunkRows,
            kMostGemvRows, chooseOverlapParts(op, target));
      })
      .Case([&](kernel::AttentionOp) {
        return b.getAttr<kernel::CpuAttentionAttr>(target.name, target.tileM,
                                                   target.tileN, kChunkRows);
      })
      .Case([&](kernel::RowsOp op) -> Attribute {
        if (std::optional<unsigned> loop = findColumnLoop(op))
          return b.getAttr<kernel::CpuColumnsAttr>(*loop);
        // With 16 narrower registers, it is slower than a row at a time.
        if (isStencil(op) && target.vectorLanes == cpu::kLanes)
          return b.getAttr<kernel::CpuStencilAttr>(target.name);
        return b.getAttr<kernel::CpuRowsAttr>(kTaskElements);
      })
      .Case([&](kernel::ScatterOp) {
        return b.getAttr<kernel::CpuScatterAttr>(kTaskElements,
                                                 kScatterTaskColumns);
      })
      .Default(Attribute());
}
