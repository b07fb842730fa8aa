//===- GpuConfigs.cpp - The variants of each kernel on a GPU --------------===//

#include "Configs.h"
#include "qdq/Codegen/IR/LoopNest.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

using Configs = SmallVector<Attribute>;

//===----------------------------------------------------------------------===//
// Matmuls
//===----------------------------------------------------------------------===//

/// About what keeps a large GPU busy.
static constexpr int64_t kLeastLargeTiles = 96;
/// Neighboring blocks then share both operands in the cache.
static constexpr int64_t kGroupTiles = 8;
/// N and K from which a matmul fills a large tile.
static constexpr int64_t kLeastLargeSize = 256;

static void addGemv(kernel::MatmulOp op, int64_t sizeK, Configs &configs) {
  // Each group of rows reads the weight again, from the cache.
  constexpr int64_t kMostRowGroups = 4;
  constexpr int64_t kLeastWarps = 4, kMostWarps = 8, kMostRunsInFlight = 2;
  // A run of 4-bit codes is then one chunk.
  constexpr int64_t kDequantizedRun = 32;
  // Dequantizing hides the wait for memory only if many small blocks run.
  constexpr int64_t kDequantizingBlocks = 7;

  bool isF32 = op.getLhsType().isF32(), dequantizes = op.dequantizesRhs();
  // A plain f32 matmul keeps the CPU's order along K, which only a GEMM has.
  if (!op.getBatch().empty() || sizeK == 0 || (isF32 && !dequantizes))
    return;
  int64_t run = kChunkBytes * 8 / op.getLhsType().getIntOrFloatBitWidth();
  if (dequantizes)
    run = sizeK % kDequantizedRun == 0 ? kDequantizedRun : kLeastDequantizedRun;
  int64_t numQuadRuns = llvm::divideCeilSigned(sizeK, run * kQuadThreads);
  int64_t splitK =
      std::clamp<int64_t>(llvm::bit_floor<uint64_t>(numQuadRuns), kLeastWarps,
                          dequantizes ? kLeastWarps : kMostWarps);
  configs.push_back(kernel::GpuGemvAttr::get(
      op.getContext(), "gemv", kMostRowGroups * (isF32 ? 1 : kMmaN), splitK,
      run, std::clamp<int64_t>(numQuadRuns / splitK, 1, kMostRunsInFlight),
      dequantizes && !isF32 ? kDequantizingBlocks : 1));
}

static Configs chooseForMatmul(kernel::MatmulOp op,
                               const qdqrt::GpuTarget &oldest) {
  LoopNest nest(op);
  std::optional<int64_t> sizeN = nest.getStaticSize(op.getN());
  int64_t sizeK = nest.getStaticSize(op.getK().back()).value_or(0);
  Configs configs;
  addGemv(op, sizeK, configs);

  struct Tile {
    StringRef name;
    int64_t m, n, warpM, warpN, kBytes, stages, unroll, minTiles;
  };
  auto addGemm = [&](const Tile &tile, const qdqrt::GpuTarget *specific) {
    MLIRContext *context = op.getContext();
    configs.push_back(kernel::GpuGemmAttr::get(
        context, tile.name, tile.m, tile.n, kGroupTiles, tile.kBytes,
        tile.stages, tile.warpM, tile.warpN,
        std::gcd<int64_t>(4, sizeN.value_or(1)), tile.unroll, tile.minTiles,
        /*warpgroup=*/specific != nullptr,
        specific ? StringAttr::get(context, specific->name) : nullptr));
  };
  if (!op.getLhsType().isF32() && op.getBatch().empty() &&
      std::min(sizeN.value_or(0), sizeK) >= kLeastLargeSize) {
    for (const qdqrt::GpuTarget &target : qdqrt::getGpuTargets()) {
      if (!target.hasWarpgroupMma || target.capability < oldest.capability)
        continue;
      addGemm({"wide", 128, 256, kMmaM, 256, 128, 4, 8, kLeastLargeTiles},
              &target);
      addGemm({"narrow", 128, 128, kMmaM, 128, 128, 5, 4, kLeastLargeTiles / 2},
              &target);
    }
    // Dequantizing needs some of the registers.
    addGemm({"large", 128, 128, 64, op.dequantizesRhs() ? 32 : 64, 64, 4, 4,
             kLeastLargeTiles},
            nullptr);
  }
  addGemm({"small", 64, 64, 32, 32, 64, 4, 1, 0}, nullptr);
  return configs;
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

/// Enough to fill a chunk of the widest tensor that has rows, up to 8.
static int64_t countLanes(kernel::FuncOp function) {
  int64_t widest = 2;
  for (Type type : function.getArgumentTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && tensor.getRank() > 0 && tensor.getShape().back() != 1)
      widest = std::max(widest, getByteWidth(tensor.getElementType()));
  return kChunkBytes / std::min<int64_t>(widest, 4);
}

/// The variants whose vectors have `lanes` elements.
static void addRows(kernel::RowsOp op, std::optional<int64_t> length,
                    int64_t lanes, Configs &configs) {
  constexpr int64_t kElementwiseThreads = 256, kReductionThreads = 128;
  constexpr int64_t kMostUnrolledSteps = 8;
  MLIRContext *context = op.getContext();
  StringRef name = lanes > 1 ? "vector" : "scalar";
  if (!op.hasReductions())
    return configs.push_back(kernel::GpuRowsAttr::get(
        context, name, kElementwiseThreads, lanes, 0, 0, false));

  bool hasOneLoop = op.getLoops().middleLoops.empty();
  auto add = [&](StringRef variant, int64_t maxLength) {
    std::optional<int64_t> bound = maxLength > 0 ? maxLength : length;
    int64_t team = std::clamp<int64_t>(
        llvm::PowerOf2Ceil(bound ? *bound / lanes : kWarpThreads),
        kPartialSums / lanes, kWarpThreads);
    configs.push_back(kernel::GpuRowsAttr::get(
        context, variant, kReductionThreads, lanes, team, maxLength,
        hasOneLoop && bound && *bound / lanes <= kMostUnrolledSteps * team));
  };
  // The groups of quantizers often have these lengths.
  if (!length && lanes > 1 && hasOneLoop) {
    add("short", 32);
    add("medium", 128);
  }
  add(name, 0);
}

static Configs chooseForRows(kernel::RowsOp op, int64_t lanes) {
  std::optional<unsigned> laneLoop = op.getLoops().laneLoop;
  std::optional<int64_t> length =
      laneLoop ? LoopNest(getMembers(op.getRegion()).front())
                     .getStaticSize(*laneLoop)
               : 1;
  Configs configs;
  addRows(op, length, length ? std::gcd(lanes, *length) : lanes, configs);
  if (!length)
    addRows(op, length, 1, configs);
  return configs;
}

Configs qdq::chooseGpuConfigs(kernel::FuncOp function,
                              const qdqrt::GpuTarget &oldest) {
  // Few, so that the threads there are spread over many multiprocessors.
  constexpr int64_t kScatterThreads = 64;
  Operation *stage = function.getStages().front();
  if (auto matmul = dyn_cast<kernel::MatmulOp>(stage))
    return chooseForMatmul(matmul, oldest);
  if (auto rows = dyn_cast<kernel::RowsOp>(stage))
    return chooseForRows(rows, countLanes(function));
  return {kernel::GpuScatterAttr::get(function.getContext(), "ordered",
                                      kScatterThreads)};
}
