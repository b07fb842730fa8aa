//===- GpuConfigs.cpp - The variants of each kernel on a GPU --------------===//

#include "Configs.h"
#include "qdq/Codegen/IR/AttentionLayout.h"
#include "qdq/Codegen/IR/LoopNest.h"
#include "qdq/Codegen/IR/Prologue.h"
#include "qdq/Codegen/IR/Softmax.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;
using qdqrt::GpuTile;

using Configs = SmallVector<Attribute>;

/// Two blocks for each multiprocessor of a large GPU.
static constexpr int64_t kBlocksToFillGpu = 264;

static StringAttr nameTarget(MLIRContext *context,
                             const qdqrt::GpuTarget *target) {
  return target ? StringAttr::get(context, target->name) : nullptr;
}

/// The kernels of one token are so short that they gain from overlapping. On an
/// H100, the GEMMs of a batch lose by it.
static SmallVector<const qdqrt::GpuTarget *>
findOverlappingTargets(const qdqrt::GpuTarget &oldest) {
  SmallVector<const qdqrt::GpuTarget *> targets;
  for (const qdqrt::GpuTarget &target : qdqrt::getGpuTargets())
    if (target.overlapsLaunches && target.capability >= oldest.capability)
      targets.push_back(&target);
  return targets;
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

/// Enough to fill a chunk of the widest tensor that has rows, up to 8.
static int64_t countLanes(kernel::RowsOp op) {
  int64_t widest = 2;
  for (Type type : op->getParentOfType<kernel::FuncOp>().getArgumentTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && tensor.getRank() > 0 && tensor.getShape().back() != 1)
      widest = std::max(widest, getByteWidth(tensor.getElementType()));
  int64_t lanes = kChunkBytes / std::min<int64_t>(widest, 4);
  return std::gcd(lanes, op.getStaticLength().value_or(lanes));
}

/// The variants whose vectors have `lanes` elements.
static void addRows(kernel::RowsOp op, unsigned stage, int64_t lanes,
                    Configs &configs) {
  constexpr int64_t kElementwiseThreads = 256, kReductionThreads = 128;
  constexpr int64_t kMostTeam = 512, kLoopingTeam = 256, kMostUnrolledSteps = 8;
  // From here on, a warp would take longer than a launch does.
  constexpr int64_t kLeastLongRow = 2048;
  MLIRContext *context = op.getContext();
  StringRef name = lanes > 1 ? "vector" : "scalar";
  if (!op.hasReductions())
    return configs.push_back(kernel::GpuRowsAttr::get(
        context, name, kElementwiseThreads, lanes, 0, 0, 0, false, stage));

  std::optional<int64_t> length = op.getStaticLength();
  bool hasOneLoop = op.getLoops().middleLoops.empty();
  auto addForWarp = [&](StringRef variant, int64_t maxLength) {
    std::optional<int64_t> bound = maxLength > 0 ? maxLength : length;
    int64_t team = std::clamp<int64_t>(
        llvm::PowerOf2Ceil(bound ? *bound / lanes : kWarpThreads),
        kPartialSums / lanes, kWarpThreads);
    configs.push_back(kernel::GpuRowsAttr::get(
        context, variant, kReductionThreads, lanes, team, 0, maxLength,
        hasOneLoop && bound && *bound / lanes <= kMostUnrolledSteps * team,
        stage));
  };
  auto addForBlock = [&](int64_t team, int64_t minLength, bool unrolled) {
    configs.push_back(kernel::GpuRowsAttr::get(
        context, lanes > 1 ? "block" : "scalarblock", team, lanes, team,
        minLength, 0, unrolled, stage));
  };

  int64_t numVectors = length.value_or(0) / lanes;
  if (hasOneLoop && numVectors > kMostUnrolledSteps * kWarpThreads &&
      numVectors <= kMostUnrolledSteps * kMostTeam &&
      *length <= kMostBlockElements / (hasOrderedReductions(op) ? 2 : 1))
    return addForBlock(
        std::min<int64_t>(llvm::PowerOf2Ceil(numVectors / 4), kMostTeam), 0,
        true);
  if (!hasOrderedReductions(op) && length >= kLeastLongRow)
    return addForBlock(kLoopingTeam, 0, false);
  if (!hasOrderedReductions(op) && !length)
    addForBlock(kLoopingTeam, kLeastLongRow, false);
  // The groups of quantizers often have these lengths.
  if (!length && lanes > 1 && hasOneLoop) {
    addForWarp("short", 32);
    addForWarp("medium", 128);
  }
  addForWarp(name, 0);
}

static void addRows(kernel::RowsOp op, unsigned stage, Configs &configs) {
  addRows(op, stage, countLanes(op), configs);
  if (!op.getStaticLength())
    addRows(op, stage, 1, configs);
}

static void addPrologue(kernel::FuncOp function, Configs &configs) {
  for (auto [stage, rows] : llvm::enumerate(function.getPrologue()))
    addRows(rows, stage, configs);
}

//===----------------------------------------------------------------------===//
// Matmuls
//===----------------------------------------------------------------------===//

namespace {
/// The matmuls of a kernel, which share their variants.
struct Layer {
  explicit Layer(kernel::FuncOp function);

  kernel::MatmulOp first;
  bool dequantizes, isF32, isConvolution, isAlone;
  /// Of each; 0 if one is not static.
  int64_t leastN = INT64_MAX, leastK = INT64_MAX;
  /// What divides that size of each.
  int64_t factorN = 0, factorK = 0;
};
} // namespace

Layer::Layer(kernel::FuncOp function)
    : first(cast<kernel::MatmulOp>(function.getMainStage())),
      dequantizes(first.dequantizesRhs()), isF32(first.getCommonType().isF32()),
      isConvolution(first.getM().size() > 2),
      isAlone(llvm::hasSingleElement(function.getOps<kernel::MatmulOp>())) {
  for (auto op : function.getOps<kernel::MatmulOp>()) {
    std::optional<int64_t> sizeN = LoopNest(op).getStaticSize(op.getN());
    std::optional<int64_t> sizeK = LoopNest(op).getStaticSize(op.getK().back());
    leastN = std::min(leastN, sizeN.value_or(0));
    leastK = std::min(leastK, sizeK.value_or(0));
    factorN = std::gcd(factorN, sizeN.value_or(1));
    factorK = std::gcd(factorK, sizeK.value_or(1));
  }
}

/// Null where there is none. With `prologueLanes`, it is for one row.
static Attribute chooseGemv(Layer &layer, int64_t maxM, int64_t prologueLanes,
                            const qdqrt::GpuTarget *overlapping = nullptr) {
  // Many warps with few registers keep the most loads on their way.
  constexpr int64_t kLeastWarps = 4, kMostWarps = 16, kMostRunsInFlight = 2;
  // A run of 4-bit codes is then one chunk.
  constexpr int64_t kDequantizedRun = 32;
  // Dequantizing each weight hides the wait only if many small blocks run.
  constexpr int64_t kDequantizingBlocks = 7;

  kernel::MatmulOp op = layer.first;
  // A plain f32 matmul keeps the CPU's order along K, which only a GEMM has.
  if (!op.getBatch().empty() || layer.leastK == 0 ||
      (layer.isF32 && !layer.dequantizes) || layer.isConvolution)
    return nullptr;
  bool convertsEach = layer.dequantizes && !op.getFragments();
  // From shared memory, the runs of a quad must fit the banks side by side.
  int64_t longRun = prologueLanes > 0
                        ? 2 * kChunkBytes / getByteWidth(op.getCommonType())
                        : kDequantizedRun;
  int64_t run = kChunkBytes / getByteWidth(op.getCommonType());
  if (op.getFragments())
    run = kLineElements / kQuadThreads;
  else if (convertsEach)
    run = layer.factorK % longRun == 0 ? longRun : kLeastDequantizedRun;
  if (layer.factorK % run != 0)
    return nullptr;
  int64_t numQuadRuns =
      llvm::divideCeilSigned(layer.leastK, run * kQuadThreads);
  bool isSmall = convertsEach && prologueLanes == 0;
  // Two of the largest blocks leave 64 registers to a thread. Those hold two
  // runs of fragments, or one of any other kind, for one matmul.
  bool isGated = op.feedsNextEpilogue();
  int64_t mostWarps = isSmall                   ? kLeastWarps
                      : convertsEach || isGated ? kMostWarps / 2
                                                : kMostWarps;
  int64_t splitK = std::clamp<int64_t>(llvm::bit_floor<uint64_t>(numQuadRuns),
                                       kLeastWarps, mostWarps);
  int64_t mostInFlight =
      splitK < kMostWarps || op.getFragments() ? kMostRunsInFlight : 1;
  int64_t resident = isGated && !convertsEach ? 3 : 2;
  if (isSmall)
    resident = kDequantizingBlocks;
  if (layer.isF32)
    resident = 1;
  StringRef name = prologueLanes > 0 ? "token" : "gemv";
  return kernel::GpuGemvAttr::get(
      op.getContext(), overlapping ? "overlapped" : name, maxM, splitK, run,
      std::clamp<int64_t>(numQuadRuns / splitK, 1, mostInFlight), resident,
      prologueLanes,
      prologueLanes > 0 ? kBlocksToFillGpu / 2 * std::max<int64_t>(resident, 2)
                        : 0,
      nameTarget(op.getContext(), overlapping));
}

/// The late convolutions of one image have few rows, and a long K. A linear
/// layer has a GEMV and narrow tiles for that, which need no second launch.
static int64_t chooseSplitK(Layer &layer) {
  constexpr int64_t kLeastShareBytes = 512, kMostShares = 8;
  if (!layer.isConvolution || !layer.isAlone || layer.isF32 ||
      !layer.first.getBatch().empty())
    return 1;
  int64_t bytes = layer.leastK * getByteWidth(layer.first.getCommonType());
  return std::clamp<int64_t>(
      llvm::bit_floor<uint64_t>(bytes / kLeastShareBytes), 1, kMostShares);
}

static LogicalResult addGemm(Layer &layer, const GpuTile &tile,
                             const qdqrt::GpuTarget *arch, Configs &configs) {
  // Neighboring blocks then share both operands in the cache.
  constexpr int64_t kGroupTiles = 8;
  // More have a block for over a third of the multiprocessors.
  constexpr int64_t kMostSplitTiles = 48;
  MLIRContext *context = layer.first.getContext();
  auto emitTileError = [&] {
    return emitError(UnknownLoc::get(context))
           << "the tile '" << tile.name << "' is not valid: ";
  };
  // The positions of windows take registers, as does FP8 on its way to f16.
  bool isCrowded = layer.isConvolution || (layer.first.isFloat8() && !arch);
  int64_t warpN = isCrowded && !tile.warpgroup && tile.warpM > 32
                      ? std::min<int64_t>(tile.warpN, 32)
                      : tile.warpN;
  auto add = [&](StringRef name, int64_t maxTiles, int64_t splitK) {
    configs.push_back(kernel::GpuGemmAttr::getChecked(
        emitTileError, context, name, tile.m, tile.n, kGroupTiles, tile.kBytes,
        tile.stages, tile.warpM, warpN, std::gcd<int64_t>(4, layer.factorN),
        int64_t{warpN >= 64 ? 4 : 1}, tile.minTiles, tile.maxM, maxTiles,
        splitK, tile.warpgroup, nameTarget(context, arch)));
    return success(configs.back() != nullptr);
  };
  int64_t splitK = tile.minTiles == 0 ? chooseSplitK(layer) : 1;
  if (splitK > 1 && failed(add("split", kMostSplitTiles, splitK)))
    return failure();
  return add(tile.name, 0, 1);
}

/// A variant for each target that has a way of its own to multiply.
static LogicalResult addTile(Layer &layer, const GpuTile &tile,
                             const qdqrt::GpuTarget &oldest, Configs &configs) {
  bool gainsFloat8 = layer.first.isFloat8() && !oldest.float8PtxFeature;
  for (const qdqrt::GpuTarget &target : qdqrt::getGpuTargets()) {
    bool suits =
        tile.warpgroup
            ? target.hasWarpgroupMma && target.capability >= oldest.capability
            : gainsFloat8 && target.float8PtxFeature && !target.isSpecific &&
                  target.driverVersion > 0;
    if (suits && failed(addGemm(layer, tile, &target, configs)))
      return failure();
  }
  return tile.warpgroup ? success() : addGemm(layer, tile, nullptr, configs);
}

/// The variants for one row, which run any prologue too.
static void addTokenGemvs(kernel::FuncOp function, Layer &layer,
                          const qdqrt::GpuTarget &oldest, Configs &configs) {
  SmallVector<kernel::RowsOp> prologue = function.getPrologue();
  int64_t lanes = prologue.empty() ? 0 : countLanes(prologue[0]);
  if ((lanes > 0 && !fitsOneBlock(prologue, lanes)) || layer.leastN == 0 ||
      !chooseGemv(layer, 1, lanes))
    return;
  for (const qdqrt::GpuTarget *target : findOverlappingTargets(oldest))
    configs.push_back(chooseGemv(layer, 1, lanes, target));
  if (lanes > 0)
    configs.push_back(chooseGemv(layer, 1, lanes));
}

static LogicalResult addMatmuls(kernel::FuncOp function,
                                const qdqrt::GpuTarget &oldest,
                                ArrayRef<GpuTile> tiles, Configs &configs) {
  // A layer with less N or K is bound by its memory, whatever its tiles.
  constexpr int64_t kLeastTunedN = 128, kLeastTunedK = 256;
  // Each group of rows reads the weight again, from the cache.
  constexpr int64_t kMostRowGroups = 4;
  Layer layer(function);
  auto weights = layer.dequantizes ? qdqrt::TileWeights::Quantized
                                   : qdqrt::TileWeights::Plain;
  bool isTuned = !layer.isF32 && layer.first.getBatch().empty() &&
                 layer.leastN >= kLeastTunedN && layer.leastK >= kLeastTunedK;

  addTokenGemvs(function, layer, oldest, configs);
  addPrologue(function, configs);
  int64_t numGroups = isTuned && !layer.dequantizes ? 1 : kMostRowGroups;
  if (Attribute gemv =
          chooseGemv(layer, numGroups * (layer.isF32 ? 1 : kMmaN), 0))
    configs.push_back(gemv);

  for (const GpuTile &tile : isTuned ? tiles : ArrayRef<GpuTile>()) {
    // A convolution seldom has so few rows.
    bool suits =
        tile.weights == weights && (tile.maxM == 0 || !layer.isConvolution);
    if (suits && failed(addTile(layer, tile, oldest, configs)))
      return failure();
    if (suits && !tile.warpgroup && tile.minTiles == 0 && tile.maxM == 0)
      return success();
  }
  return addTile(layer, qdqrt::getFallbackTile(weights), oldest, configs);
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

static bool fitsEveryGpu(kernel::AttentionOp op, int64_t rows, int64_t keys) {
  return llvm::all_of(qdqrt::getGpuTargets(),
                      [&](const qdqrt::GpuTarget &target) {
                        return AttentionLayout(op, rows, keys).countBytes() <=
                               target.sharedBytes;
                      });
}

/// For few queries. It runs the prologue too, if it can.
static void addSplitAttention(kernel::FuncOp function, int64_t lanes,
                              const qdqrt::GpuTarget &oldest,
                              Configs &configs) {
  auto op = cast<kernel::AttentionOp>(function.getMainStage());
  SmallVector<kernel::RowsOp> prologue = function.getPrologue();
  int64_t prologueLanes = 0;
  for (kernel::RowsOp rows : prologue)
    prologueLanes = std::gcd(prologueLanes, countLanes(rows));
  if (!isComputableAnywhere(prologue, prologueLanes))
    prologueLanes = 0;
  int64_t keyWarps = 4;
  while (!fitsEveryGpu(op, kMmaM, keyWarps * 2 * kMmaN))
    keyWarps /= 2;
  auto addSplit = [&](const qdqrt::GpuTarget *overlapping) {
    configs.push_back(kernel::GpuAttentionAttr::get(
        op.getContext(), overlapping ? "overlapped" : "split", kMmaM, 2 * kMmaN,
        lanes, keyWarps, std::max<int64_t>(kMmaM / op.getKvGroup(), 1),
        kBlocksToFillGpu, prologueLanes,
        nameTarget(op.getContext(), overlapping)));
  };
  if (prologueLanes == 0)
    addPrologue(function, configs);
  llvm::for_each(findOverlappingTargets(oldest), addSplit);
  addSplit(nullptr);
  if (prologueLanes > 0)
    addPrologue(function, configs);
}

static void addAttention(kernel::FuncOp function,
                         const qdqrt::GpuTarget &oldest, Configs &configs) {
  auto op = cast<kernel::AttentionOp>(function.getMainStage());
  int64_t lanes = std::gcd<int64_t>(4, op.getValueWidth());
  std::optional<Softmax> softmax =
      Softmax::match(op.getOutput().getLhs().values.tensor);
  if (softmax && softmax->isQuantized)
    addPrologue(function, configs);
  else
    addSplitAttention(function, lanes, oldest, configs);

  // Wide heads and f32 need the registers that more scores would take.
  bool isLight = std::max(op.getKeyWidth(), op.getValueWidth()) <= 64 &&
                 !op.getScores().getCommonType().isF32();
  int64_t rows = 64, keys = isLight ? 64 : 32;
  while (!fitsEveryGpu(op, rows, keys))
    (keys > 2 * kMmaN ? keys : rows) /= 2;
  configs.push_back(kernel::GpuAttentionAttr::get(
      op.getContext(), "flash", rows, keys, lanes, 1, 0, 0, 0, nullptr));
}

LogicalResult qdq::addGpuConfigs(kernel::FuncOp function,
                                 const qdqrt::GpuTarget &oldest,
                                 ArrayRef<GpuTile> tiles) {
  // Few, so that the threads there are spread over many multiprocessors.
  constexpr int64_t kScatterThreads = 64;
  Operation *stage = function.getMainStage();
  Configs configs;
  if (auto rows = dyn_cast<kernel::RowsOp>(stage))
    addRows(rows, 0, configs);
  else if (isa<kernel::AttentionOp>(stage))
    addAttention(function, oldest, configs);
  else if (isa<kernel::ScatterOp>(stage))
    configs.push_back(kernel::GpuScatterAttr::get(function.getContext(),
                                                  "ordered", kScatterThreads));
  else if (failed(addMatmuls(function, oldest, tiles, configs)))
    return failure();
  function.setConfigsAttr(ArrayAttr::get(function.getContext(), configs));
  return success();
}
