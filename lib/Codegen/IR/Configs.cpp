//===- Configs.cpp - The bounds of each configuration ---------------------===//

#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Target/Target.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::kernel;

using cuda::kChunkBytes;
using cuda::kMmaM;
using cuda::kMmaN;
using cuda::kWarpThreads;

static constexpr int64_t kMostBlockThreads = 1024;
/// For the counts that only have to be sane.
static constexpr int64_t kMostItems = 1 << 30;

namespace {
/// Reports the first rule that the parameters break.
class Rules {
public:
  explicit Rules(function_ref<InFlightDiagnostic()> emitError)
      : emitError(emitError) {}

  Rules &require(bool holds, const Twine &rule) {
    if (isValid && !holds)
      emitError() << rule;
    isValid = isValid && holds;
    return *this;
  }
  Rules &within(StringRef name, int64_t value, int64_t least, int64_t most) {
    return require(value >= least && value <= most,
                   "'" + name + "' has to be from " + Twine(least) + " to " +
                       Twine(most) + ", but is " + Twine(value));
  }
  Rules &powerOfTwo(StringRef name, int64_t value, int64_t least,
                    int64_t most) {
    return within(name, value, least, most)
        .require(llvm::isPowerOf2_64(value),
                 "'" + name + "' has to be a power of two, but is " +
                     Twine(value));
  }
  Rules &multiple(StringRef name, int64_t value, int64_t factor, int64_t most) {
    return within(name, value, factor, most)
        .require(value % factor == 0,
                 "'" + name + "' has to be a multiple of " + Twine(factor) +
                     ", but is " + Twine(value));
  }
  /// It becomes part of a symbol in PTX.
  Rules &variantName(StringRef name) {
    return require(!name.empty() && llvm::all_of(name, llvm::isAlnum),
                   "'name' has to be letters and digits");
  }
  Rules &overlapping(StringAttr name) {
    const qdqrt::GpuTarget *target =
        name ? qdqrt::findGpuTarget(name.getValue()) : nullptr;
    return require(!name || (target && target->overlapsLaunches),
                   "'overlaps_on' needs a target that overlaps launches");
  }
  Rules &cpuTarget(StringRef isa) {
    const qdqrt::CpuTarget *target = qdqrt::findCpuTarget(isa);
    return require(target && isa == target->name, "'isa' has to be " +
                                                      qdqrt::listCpuTargets() +
                                                      ", but is '" + isa + "'");
  }
  Rules &microkernel(StringRef isa, int64_t m, int64_t n, int64_t rows) {
    if (!cpuTarget(isa).isValid)
      return *this;
    const qdqrt::CpuTarget *target = qdqrt::findCpuTarget(isa);
    within("m", m, 1, 32)
        .powerOfTwo("n", n, target->vectorLanes, target->tileN);
    return require(
        target->weightDot != qdqrt::WeightDot::Blocks ||
            (m % 2 == 0 && rows % 2 == 0),
        "'" + isa + "' takes rows in pairs, so their numbers have to be even");
  }

  operator LogicalResult() const { return success(isValid); }

private:
  function_ref<InFlightDiagnostic()> emitError;
  bool isValid = true;
};
} // namespace

LogicalResult CpuGemmAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  StringRef isa, int64_t m, int64_t n,
                                  int64_t blockRows, int64_t blockBytes,
                                  int64_t chunkRows, int64_t gemvRows,
                                  int64_t overlapParts) {
  return Rules(emitError)
      .microkernel(isa, m, n, chunkRows)
      .within("block_rows", blockRows, 1, 1 << 16)
      .within("block_bytes", blockBytes, 1, kMostItems)
      .within("chunk_rows", chunkRows, 1, 1 << 16)
      .within("gemv_rows", gemvRows, 0, chunkRows)
      .within("overlap_parts", overlapParts, 0, 1 << 16);
}

LogicalResult
CpuAttentionAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                         StringRef isa, int64_t m, int64_t n, int64_t queries) {
  return Rules(emitError)
      .microkernel(isa, m, n, queries)
      .within("queries", queries, 1, 1 << 16);
}

LogicalResult CpuRowsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t taskElements) {
  return Rules(emitError).multiple("task_elements", taskElements, cpu::kLanes,
                                   kMostItems);
}

LogicalResult
CpuStencilAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                       StringRef isa) {
  return Rules(emitError).cpuTarget(isa);
}

LogicalResult
CpuScatterAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                       int64_t taskUpdates, int64_t taskColumns) {
  return Rules(emitError)
      .within("task_updates", taskUpdates, 1, kMostItems)
      .multiple("task_columns", taskColumns, cpu::kLanes, kMostItems);
}

int64_t GpuGemmAttr::getNumThreads() const {
  return getM() / getWarpM() * (getN() / getWarpN()) * kWarpThreads;
}

/// The padding keeps four rows out of each other's banks.
int64_t GpuGemmAttr::getEpilogueRowBytes() const {
  return (getWarpN() + kMmaN) * 4;
}

int64_t GpuGemmAttr::getSharedBytes() const {
  return std::max(getStages() * getStageBytes(), getNumThreads() /
                                                     kWarpThreads * kMmaM *
                                                     getEpilogueRowBytes());
}

LogicalResult GpuGemmAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  StringRef name, int64_t m, int64_t n,
                                  int64_t groupM, int64_t kBytes,
                                  int64_t stages, int64_t warpM, int64_t warpN,
                                  int64_t lanes, int64_t unroll,
                                  int64_t minTiles, int64_t maxM,
                                  int64_t maxTiles, int64_t splitK,
                                  bool warpgroup, StringAttr arch) {
  Rules rules(emitError);
  if (failed(rules.variantName(name)
                 .powerOfTwo("m", m, 16, 256)
                 .powerOfTwo("n", n, 16, 256)
                 .within("group_m", groupM, 1, kMostItems)
                 .powerOfTwo("k_bytes", kBytes, 64, 256)
                 .within("stages", stages, 3, 8)
                 .powerOfTwo("warp_m", warpM, kMmaM, m)
                 .powerOfTwo("warp_n", warpN, 2 * kMmaN, n)
                 .powerOfTwo("lanes", lanes, 1, 4)
                 .powerOfTwo("unroll", unroll, 1,
                             kMmaM * warpN / std::max<int64_t>(lanes, 1) /
                                 kWarpThreads)
                 .within("min_tiles", minTiles, 0, kMostItems)
                 .within("max_m", maxM, 0, kMostItems)
                 .within("max_tiles", maxTiles, 0, kMostItems)
                 .within("split_k", splitK, 1, 32)))
    return failure();
  int64_t threads = m / warpM * (n / warpN) * kWarpThreads;
  int64_t rowsPerCopy =
      threads / (std::min(kBytes, cuda::kSwizzleBytes) / kChunkBytes);
  const qdqrt::GpuTarget *target =
      arch ? qdqrt::findGpuTarget(arch.getValue()) : nullptr;
  return rules
      .require(threads <= kMostBlockThreads && rowsPerCopy % 8 == 0 &&
                   rowsPerCopy <= std::min(m, n),
               "its " + Twine(threads) +
                   " threads have to copy from 8 rows to a whole side of the "
                   "tile at once, and be 1024 at most")
      .require(!arch || (target && target->driverVersion > 0 &&
                         arch.getValue() == target->name),
               "'arch' has to be a target that adds variants to older ones")
      .require(!warpgroup || (target && target->hasWarpgroupMma),
               "'warpgroup' needs an 'arch' that has wgmma")
      .require(!warpgroup || (m % (cuda::kWarpgroupM / kMmaM * warpM) == 0 &&
                              warpN == n && kBytes >= cuda::kSwizzleBytes),
               "'warpgroup' needs an 'm' from 4 x warp_m, warp_n = n and "
               "k_bytes from 128");
}

LogicalResult GpuGemvAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  StringRef name, int64_t maxM, int64_t splitK,
                                  int64_t run, int64_t runsInFlight,
                                  int64_t residentBlocks, int64_t prologueLanes,
                                  int64_t maxBlocks, StringAttr overlapsOn) {
  // Each accumulator of a block is finished by a thread of its own.
  return Rules(emitError)
      .variantName(name)
      .within("max_m", maxM, 1, kMostItems)
      .within("split_k", splitK, kMmaM * kMmaN / kWarpThreads,
              kMostBlockThreads / kWarpThreads)
      .powerOfTwo("run", run, 4, 64)
      .within("runs_in_flight", runsInFlight, 1, 8)
      .within("resident_blocks", residentBlocks, 1, 16)
      .powerOfTwo("prologue_lanes", prologueLanes == 0 ? 1 : prologueLanes, 1,
                  8)
      .within("max_blocks", maxBlocks, 0, kMostItems)
      .require(prologueLanes == 0 ||
                   (maxM == 1 && maxBlocks > 0 && llvm::isPowerOf2_64(splitK)),
               "'prologue_lanes' needs max_m = 1, 'max_blocks', and a power of "
               "two as 'split_k'")
      .overlapping(overlapsOn);
}

LogicalResult GpuAttentionAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, StringRef name, int64_t rows,
    int64_t keys, int64_t lanes, int64_t keyWarps, int64_t maxQueries,
    int64_t splitBlocks, int64_t prologueLanes, StringAttr overlapsOn) {
  return Rules(emitError)
      .variantName(name)
      .powerOfTwo("rows", rows, kMmaM, 128)
      .powerOfTwo("keys", keys, 2 * kMmaN, 128)
      .powerOfTwo("lanes", lanes, 1, 4)
      .powerOfTwo("key_warps", keyWarps, 1, 4)
      .within("max_queries", maxQueries, 0, kMostItems)
      .within("split_blocks", splitBlocks, 0, kMostItems)
      .powerOfTwo("prologue_lanes", prologueLanes == 0 ? 1 : prologueLanes, 1,
                  8)
      .require(keyWarps == 1 || splitBlocks > 0,
               "several 'key_warps' need 'split_blocks'")
      .overlapping(overlapsOn);
}

LogicalResult GpuRowsAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  StringRef name, int64_t threads,
                                  int64_t lanes, int64_t team,
                                  int64_t minLength, int64_t maxLength,
                                  bool unrolled, unsigned /*stage*/) {
  Rules rules(emitError);
  if (failed(rules.variantName(name)
                 .multiple("threads", threads, kWarpThreads, kMostBlockThreads)
                 .powerOfTwo("lanes", lanes, 1, 8)
                 .within("min_length", minLength, 0, kMostItems)
                 .within("max_length", maxLength, 0, kMostItems)))
    return failure();
  if (team == 0)
    return rules.require(!unrolled, "'unrolled' needs a team");
  // A team holds at least one whole set of partial sums.
  return rules.powerOfTwo("team", team, kPartialSums / lanes, kMostBlockThreads)
      .require(team <= kWarpThreads || team == threads,
               "a 'team' of several warps has to be the whole block");
}

LogicalResult
GpuScatterAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                       StringRef name, int64_t threads) {
  return Rules(emitError).variantName(name).multiple(
      "threads", threads, kWarpThreads, kMostBlockThreads);
}
