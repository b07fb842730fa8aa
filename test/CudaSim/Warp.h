//===- Warp.h - The state of a running block --------------------*- C++ -*-===//

#ifndef QDQ_TEST_CUDASIM_WARP_H
#define QDQ_TEST_CUDASIM_WARP_H

#include "Program.h"

#include <cstring>

namespace cudasim {

constexpr unsigned kLanes = 32;
constexpr Mask kAllLanes = ~Mask(0);

/// One register of a warp.
struct alignas(64) Lanes : std::array<uint64_t, kLanes> {};

inline unsigned getFirstLane(Mask mask) { return __builtin_ctz(mask); }

template <typename Function>
void forEachLane(Mask mask, Function function) {
  for (; mask; mask &= mask - 1)
    function(getFirstLane(mask));
}

template <typename To, typename From>
To bitCast(From from) {
  To to;
  static_assert(sizeof(to) == sizeof(from));
  std::memcpy(&to, &from, sizeof(to));
  return to;
}

/// A time in the upper bits, and the thread or warp that acted in the lower.
using Stamp = uint64_t;
constexpr Stamp kTick = 1 << 16;

struct Block {
  explicit Block(const Launch &launch) : launch(launch) {}
  Block(const Block &) = delete;
  ~Block() {
    for (Allocation *allocation : allocationsRead)
      allocation->readBits = {};
  }

  const Launch &launch;
  /// The numbers of this launch, and of the first that may still be running.
  uint64_t number = 0, firstRunning = 0;
  bool countAll = false;
  Counts counts;
  std::vector<uint8_t> shared, local;
  /// The last accesses of each shared byte. Time never goes back, so the next
  /// block needs no reset.
  std::vector<Stamp> lastWrite, lastRead;
  Stamp now = 0, start = 0, lastBarrier = 0;
  /// When each warp last showed its writes to the tensor cores.
  std::array<Stamp, 32> lastProxyFence = {};
  Allocation *lastAllocation = nullptr;
  std::vector<Allocation *> allocationsRead;
};

struct AsyncCopy {
  uint32_t address, size, group;
};

/// Half a row of an operand that a wgmma may still be reading.
struct AsyncRead {
  uint32_t address, group;
  Stamp start;
};

struct Warp {
  Lanes &operator[](uint32_t index) { return registers[index]; }
  void write(uint32_t index, const Lanes &values, Mask mask);
  Mask getTrueLanes(uint32_t predicate);
  unsigned getThread(unsigned lane) const { return index * kLanes + lane; }

  Block *block = nullptr;
  unsigned index = 0;
  std::vector<Lanes> registers;
  std::array<uint32_t, kLanes> pcs = {};
  Mask live = 0, atBarrier = 0, atCollective = 0;
  /// The lanes that are past griddepcontrol.wait.
  Mask waitedForGrids = 0;
  /// The lane that a fault is reported for.
  unsigned culprit = 0;
  /// When each pair of lanes last met at a bar.warp.sync.
  Stamp lastMet[kLanes][kLanes] = {};
  std::array<std::vector<AsyncCopy>, kLanes> copies;
  std::array<uint32_t, kLanes> committedGroups = {};
  std::vector<AsyncRead> productReads;
  uint32_t committedProducts = 0;
};

/// Records a read of shared memory, and fails if it races with a write.
void noteRead(Warp &warp, unsigned lane, uint32_t address, unsigned size);

/// Makes a handler of `function(instruction, a, b, c, d)`, which gives one
/// lane's result and captures nothing. It also runs on the arbitrary values of
/// idle lanes, so that the loop has no branch.
template <typename Function>
Handler lanewise(Function function) {
  static const Function stored = function;
  return [](Warp &warp, const Instruction &in, Mask mask) {
    const Lanes &a = warp[in.operands[1]], &b = warp[in.operands[2]],
                &c = warp[in.operands[3]], &d = warp[in.operands[4]];
    Lanes result;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      result[lane] = stored(in, a[lane], b[lane], c[lane], d[lane]);
    warp.write(in.operands[0], result, mask);
  };
}

/// A handler that evaluates an expression of `in` and the sources `a` to `d`.
#define LANEWISE(...)                                                          \
  lanewise(                                                                    \
      []([[maybe_unused]] const Instruction &in, [[maybe_unused]] uint64_t a,  \
         [[maybe_unused]] uint64_t b, [[maybe_unused]] uint64_t c,             \
         [[maybe_unused]] uint64_t d) -> uint64_t { return __VA_ARGS__; })

/// A comparison is the set of these outcomes for which it holds.
enum Outcome : unsigned { Less = 1, Equal = 2, Greater = 4, Unordered = 8 };

template <typename T>
bool compare(unsigned outcomes, T a, T b) {
  return outcomes & (a < b    ? Less
                     : a == b ? Equal
                     : a > b  ? Greater
                              : Unordered);
}

/// The comparison among the modifiers, or 0.
inline unsigned takeComparison(Statement &statement) {
  return 1 + statement.takeOneOf({".lt", ".eq", ".le", ".gt", ".ne", ".ge",
                                  ".num", ".nan", ".ltu", ".equ", ".leu",
                                  ".gtu", ".neu", ".geu"});
}

} // namespace cudasim

#endif // QDQ_TEST_CUDASIM_WARP_H
