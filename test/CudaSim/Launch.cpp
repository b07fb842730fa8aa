//===- Launch.cpp - Scheduling of blocks, warps and lanes -----------------===//
//
// Blocks run one after another, and each warp runs up to the next barrier. Of
// the lanes of a diverged warp, those earliest in the code go first, which
// brings them together again where their paths join.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

#include <algorithm>
#include <cfenv>

using namespace cudasim;

void Warp::write(uint32_t index, const Lanes &values, Mask mask) {
  Lanes &target = registers[index];
  if (mask == kAllLanes)
    target = values;
  else
    forEachLane(mask, [&](unsigned lane) { target[lane] = values[lane]; });
}

Mask Warp::getTrueLanes(uint32_t predicate) {
  const Lanes &values = registers[predicate];
  uint64_t mask = 0;
  for (uint64_t lane = 0; lane < kLanes; ++lane)
    mask |= (values[lane] & 1) << lane;
  return mask;
}

static void moveLanes(Warp &warp, Mask mask, uint32_t pc) {
  for (unsigned lane = 0; lane < kLanes; ++lane)
    warp.pcs[lane] = mask >> lane & 1 ? pc : warp.pcs[lane];
}

/// The lanes at a collective whose partners have all arrived or exited.
static Mask getReadyLanes(Warp &warp, const Instruction &in, Mask arrived) {
  if (!in.members)
    return arrived == warp.live ? arrived : 0;
  Mask ready = 0;
  forEachLane(arrived, [&](unsigned lane) {
    Mask members = warp[in.members][lane];
    warp.culprit = lane;
    if (!(members >> lane & 1))
      fail(LaunchFailed, "the lane is not in its member mask 0x%x", members);
    ready |= Mask(!(members & warp.live & ~arrived)) << lane;
  });
  return ready;
}

/// Runs `active` from `pc` until its lanes part, wait, or may meet others at
/// `stop`.
static void runPath(Warp &warp, Mask active, uint32_t &pc, uint32_t stop) {
  const Instruction *code = warp.block->launch.kernel->code.data();
  while (pc != stop) {
    const Instruction &in = code[pc];
    ++warp.block->counts.instructions;
    Mask mask = active;
    if (in.guard)
      mask &= warp.getTrueLanes(in.guard) ^ (in.guardNegated ? kAllLanes : 0);
    if (!mask) {
      ++pc;
      continue;
    }
    warp.culprit = getFirstLane(mask);
    switch (in.flow) {
    case Flow::Next:
      in.run(warp, in, mask);
      ++pc;
      continue;
    case Flow::Collective: {
      Mask ready = getReadyLanes(warp, in, mask);
      if (ready)
        in.run(warp, in, ready);
      if (ready == mask) {
        ++pc;
        continue;
      }
      moveLanes(warp, active, pc + 1);
      moveLanes(warp, mask & ~ready, pc);
      warp.atCollective |= mask & ~ready;
      return;
    }
    case Flow::Branch:
      if (mask == warp.live && in.targets.size() == 1) {
        pc = in.targets[0];
        continue;
      }
      moveLanes(warp, active, pc + 1);
      forEachLane(mask, [&](unsigned lane) {
        uint32_t choice = in.operands[0] ? warp[in.operands[0]][lane] : 0;
        if (choice >= in.targets.size())
          fail(LaunchFailed, "there is no branch target %u", choice);
        warp.pcs[lane] = in.targets[choice];
      });
      return;
    case Flow::Barrier:
      if (in.mode && warp.atBarrier &&
          warp.pcs[getFirstLane(warp.atBarrier)] != pc + 1)
        fail(LaunchFailed, "other lanes of the warp wait at another barrier");
      warp.atBarrier |= mask;
      return moveLanes(warp, active, pc + 1);
    case Flow::Exit:
      warp.live &= ~mask;
      // They may have been waiting for these lanes.
      warp.atCollective = 0;
      return moveLanes(warp, active, pc + 1);
    }
  }
  moveLanes(warp, active, pc);
}

static void runToBarrier(Warp &warp) {
  uint32_t pc = 0;
  try {
    while (Mask runnable = warp.live & ~warp.atBarrier & ~warp.atCollective) {
      uint32_t first = UINT32_MAX, stop = UINT32_MAX;
      for (unsigned lane = 0; lane < kLanes; ++lane)
        first = std::min(first, warp.pcs[lane] | ((runnable >> lane & 1) - 1));
      Mask active = 0, candidates = warp.live & ~warp.atBarrier;
      for (unsigned lane = 0; lane < kLanes; ++lane) {
        uint32_t at = warp.pcs[lane] | ((candidates >> lane & 1) - 1);
        active |= Mask(at == first) << lane;
        stop = std::min(stop, at > first ? at : UINT32_MAX);
      }
      warp.atCollective &= ~active;
      pc = first;
      runPath(warp, active, pc, stop);
    }
    if (warp.atCollective) {
      warp.culprit = getFirstLane(warp.atCollective);
      pc = warp.pcs[warp.culprit];
      fail(LaunchFailed, "deadlock: it waits for lanes that wait elsewhere");
    }
  } catch (const Error &error) {
    const Kernel &kernel = *warp.block->launch.kernel;
    const Instruction &in = kernel.code[pc];
    auto get = [&](uint32_t index) -> unsigned {
      return warp[index][warp.culprit];
    };
    fail(error.status,
         "kernel %s, block (%u, %u, %u), thread (%u, %u, %u), line %u '%.*s': "
         "%s",
         kernel.name.c_str(), get(BlockIndex), get(BlockIndex + 1),
         get(BlockIndex + 2), get(ThreadIndex), get(ThreadIndex + 1),
         get(ThreadIndex + 2), in.line, int(in.text.size()), in.text.data(),
         error.message.c_str());
  }
}

static void setUpWarp(Warp &warp, Block &block, unsigned index) {
  const Launch &launch = block.launch;
  warp.block = &block;
  warp.index = index;
  warp.registers.resize(launch.kernel->registers.size());
  for (size_t i = 0; i < warp.registers.size(); ++i)
    warp[i].fill(launch.kernel->registers[i]);
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    warp[LaneIndex][lane] = lane;
    for (unsigned axis = 0, rest = warp.getThread(lane); axis < 3; ++axis) {
      warp[ThreadIndex + axis][lane] = rest % launch.block[axis];
      warp[BlockSize + axis][lane] = launch.block[axis];
      warp[GridSize + axis][lane] = launch.grid[axis];
      rest /= launch.block[axis];
    }
  }
}

static void runBlock(Block &block, std::vector<Warp> &warps, unsigned threads,
                     Dim3 index) {
  block.start = block.now += kTick;
  std::fill(block.local.begin(), block.local.end(), kGarbage);
  for (Warp &warp : warps) {
    unsigned lanes = std::min(kLanes, threads - warp.getThread(0));
    warp.live = kAllLanes >> (kLanes - lanes);
    warp.pcs = {};
    warp.waitedForGrids = 0;
    for (unsigned axis = 0; axis < 3; ++axis)
      warp[BlockIndex + axis].fill(index[axis]);
    if (block.counts.cpAsync)
      for (std::vector<AsyncCopy> &copies : warp.copies)
        copies.clear();
  }
  for (Mask live = kAllLanes; live;) {
    block.lastBarrier = block.now += kTick;
    live = 0;
    for (Warp &warp : warps) {
      warp.atBarrier = 0;
      runToBarrier(warp);
      live |= warp.live;
    }
  }
}

namespace {
/// The caller may flush subnormals or round differently.
struct DefaultFloatEnvironment {
  DefaultFloatEnvironment() {
    std::fegetenv(&saved);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatEnvironment() { std::fesetenv(&saved); }
  std::fenv_t saved;
};
} // namespace

Counts cudasim::execute(const Launch &launch, bool countAll,
                        uint64_t mostBlocks) {
  DefaultFloatEnvironment environment;
  unsigned threads = launch.block[0] * launch.block[1] * launch.block[2];
  Block block(launch);
  static uint64_t numLaunches = 0, firstRunning = 0;
  block.number = ++numLaunches;
  block.firstRunning = firstRunning =
      launch.overlaps ? firstRunning : block.number;
  block.countAll = countAll;
  block.shared.resize(launch.kernel->staticSharedBytes +
                      launch.dynamicSharedBytes);
  block.lastWrite.resize(block.shared.size());
  block.lastRead.resize(block.shared.size());
  block.local.resize(size_t(launch.kernel->localBytes) * threads);
  std::vector<Warp> warps((threads + kLanes - 1) / kLanes);
  for (unsigned index = 0; index < warps.size(); ++index)
    setUpWarp(warps[index], block, index);

  for (unsigned z = 0; z < launch.grid[2]; ++z)
    for (unsigned y = 0; y < launch.grid[1]; ++y)
      for (unsigned x = 0; x < launch.grid[0] && mostBlocks > 0;
           ++x, --mostBlocks)
        runBlock(block, warps, threads, {x, y, z});
  return block.counts;
}
