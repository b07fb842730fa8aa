//===- Collectives.cpp - Shuffles, votes and matrix products --------------===//

#include "Warp.h"

#include <algorithm>

using namespace cudasim;

namespace {
enum ShuffleMode { Up, Down, Butterfly, Index };
enum Reduction { All, Any, Uniform, Ballot, Add, Min, Max, And, Or, Xor };
} // namespace

static void shuffle(Warp &warp, const Instruction &in, Mask mask) {
  const uint32_t *sources = &in.operands[in.count];
  Lanes values = warp[sources[0]];
  forEachLane(mask, [&](int lane) {
    int step = warp[sources[1]][lane] & 31;
    uint32_t control = warp[sources[2]][lane];
    int segment = control >> 8 & 31;
    int limit = (lane & segment) | (control & 31 & ~segment);
    int from = in.mode == Up          ? lane - step
               : in.mode == Down      ? lane + step
               : in.mode == Butterfly ? lane ^ step
                                      : (lane & segment) | (step & ~segment);
    bool inRange = in.mode == Up ? from >= limit : from <= limit;
    from = inRange ? from : lane;
    // Reading an absent lane is allowed, but what it gives is undefined.
    bool isPresent = (mask & warp[in.members][lane]) >> from & 1;
    warp[in.operands[0]][lane] = isPresent ? values[from] : UINT64_MAX;
    if (in.count == 2)
      warp[in.operands[1]][lane] = inRange;
  });
}

static void vote(Warp &warp, const Instruction &in, Mask mask) {
  Mask votes = warp.getTrueLanes(in.operands[1]);
  forEachLane(mask, [&](unsigned lane) {
    Mask voters = mask & warp[in.members][lane], ayes = votes & voters;
    warp[in.operands[0]][lane] = in.mode == All       ? ayes == voters
                                 : in.mode == Any     ? ayes != 0
                                 : in.mode == Uniform ? !ayes || ayes == voters
                                                      : ayes;
  });
}

static void reduce(Warp &warp, const Instruction &in, Mask mask) {
  Lanes values = warp[in.operands[1]];
  forEachLane(mask, [&](unsigned lane) {
    int64_t a = in.type.extend(values[lane]);
    Mask others = mask & warp[in.members][lane] & ~(1u << lane);
    forEachLane(others, [&](unsigned other) {
      int64_t b = in.type.extend(values[other]);
      a = in.mode == Add   ? a + b
          : in.mode == Min ? std::min(a, b)
          : in.mode == Max ? std::max(a, b)
          : in.mode == And ? a & b
          : in.mode == Or  ? a | b
                           : a ^ b;
    });
    warp[in.operands[0]][lane] = a;
  });
}

static void synchronizeLanes(Warp &warp, const Instruction &in, Mask mask) {
  Stamp now = warp.block->now += kTick;
  forEachLane(mask, [&](unsigned lane) {
    Mask members = warp[in.members][lane];
    for (unsigned other = 0; other < kLanes; ++other)
      warp.lastMet[lane][other] =
          members >> other & 1 ? now : warp.lastMet[lane][other];
  });
}

/// Both shapes lay out 32-bit words alike: each row of A and each column of B
/// has eight, which a group of four lanes holds in two registers.
template <typename Element, unsigned PerWord, typename Get, typename Finish>
static void multiply(Warp &warp, const Instruction &in, Mask mask, Get get,
                     Finish finish) {
  if (mask != kAllLanes)
    fail(LaunchFailed, "it needs all 32 lanes, but has 0x%x", mask);
  ++warp.block->counts.mma;
  constexpr unsigned depth = 8 * PerWord;
  // The rows of A, then the columns of B.
  Element lines[24][depth];
  static constexpr unsigned firstLine[] = {0, 8, 0, 8, 16, 16};
  static constexpr unsigned firstWord[] = {0, 0, 4, 4, 0, 4};
  for (unsigned i = 0; i < 6; ++i) {
    const Lanes &words = warp[in.operands[4 + i]];
    const Type type = i < 4 ? in.source : in.type;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      for (unsigned k = 0; k < PerWord; ++k)
        lines[firstLine[i] + lane / 4]
             [(firstWord[i] + lane % 4) * PerWord + k] =
                 get(type, words[lane] >> k * 32 / PerWord);
  }
  Lanes results[4];
  for (unsigned i = 0; i < 4; ++i) {
    const Lanes &addends = warp[in.operands[10 + i]];
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const Element *row = lines[i / 2 * 8 + lane / 4];
      const Element *column = lines[16 + lane % 4 * 2 + i % 2];
      decltype(*row * *column) sum = 0;
      for (unsigned k = 0; k < depth; ++k)
        sum += row[k] * column[k];
      results[i][lane] = finish(sum, uint32_t(addends[lane]));
    }
  }
  for (unsigned i = 0; i < 4; ++i)
    warp[in.operands[i]] = results[i];
}

static void multiplyIntegers(Warp &warp, const Instruction &in, Mask mask) {
  multiply<int16_t, 4>(
      warp, in, mask,
      [](const Type &type, uint64_t bits) { return type.extend(bits); },
      [&](int64_t sum, int32_t addend) {
        sum += addend;
        return in.saturate ? std::clamp<int64_t>(sum, INT32_MIN, INT32_MAX)
                           : sum;
      });
}

/// PTX fixes neither the order nor the rounding of the sum; this rounds once.
template <unsigned PerWord>
static void multiplyFloats(Warp &warp, const Instruction &in, Mask mask) {
  multiply<double, PerWord>(
      warp, in, mask, decodeNumber, [](double sum, uint32_t addend) {
        return bitCast<uint32_t>(float(sum + bitCast<float>(addend)));
      });
}

static Handler decodeProduct(Statement &s) {
  if (s.shape != "4424" || s.types.size() != 4 || !s.take(".aligned") ||
      !s.take(".row") || !s.take(".col"))
    return nullptr;
  auto sumsIn = [&](char kind) {
    return s.types[0].kind == kind && s.types[0].bits == 32 &&
           s.types[3].kind == kind && s.types[3].bits == 32;
  };
  // From here on, `source` is the type of A and `type` that of B.
  s.type = s.types[2];
  if (sumsIn('s') && s.type.kind != 'f' && s.source.bits == 8 &&
      s.type.bits == 8 && s.take(".m16n8k32")) {
    s.saturate = s.take(".satfinite");
    return multiplyIntegers;
  }
  if (!sumsIn('f') || s.type.kind != 'f' ||
      s.source.fractionBits != s.type.fractionBits)
    return nullptr;
  if (s.type.bits == 8)
    return s.take(".m16n8k32") ? multiplyFloats<4> : nullptr;
  return s.type.bits == 16 && s.take(".m16n8k16") ? multiplyFloats<2> : nullptr;
}

Handler cudasim::decodeCollective(Statement &s) {
  std::string_view op = s.opcode;
  if (op == "trap")
    return [](Warp &, const Instruction &, Mask) {
      fail(LaunchFailed, "the kernel trapped");
    };
  if (op == "griddepcontrol" && s.take(".launch_dependents"))
    return [](Warp &, const Instruction &, Mask) {};
  if (op == "griddepcontrol" && s.take(".wait"))
    return [](Warp &warp, const Instruction &, Mask mask) {
      warp.waitedForGrids |= mask;
    };
  if (op == "activemask" && s.hasScalars(1))
    return [](Warp &warp, const Instruction &in, Mask mask) {
      forEachLane(mask,
                  [&](unsigned lane) { warp[in.operands[0]][lane] = mask; });
    };
  if (!(op == "mma" || op == "shfl" || op == "vote" || op == "redux" ||
        (op == "bar" && s.take(".warp"))) ||
      !s.take(".sync"))
    return nullptr;

  s.flow = Flow::Collective;
  if (op == "mma")
    return decodeProduct(s);
  if (op == "bar") {
    s.members = s.operands[0];
    return s.hasScalars(1) ? synchronizeLanes : nullptr;
  }
  if (op == "shfl") {
    s.count = s.shape == "21111" ? 2 : 1;
    s.members = s.operands[s.count + 3];
    s.mode = s.takeOneOf({".up", ".down", ".bfly", ".idx"});
    return s.mode <= Index && (s.count == 2 || s.hasScalars(5)) ? shuffle
                                                                : nullptr;
  }
  s.members = s.operands[2];
  s.mode = s.takeOneOf({".all", ".any", ".uni", ".ballot", ".add", ".min",
                        ".max", ".and", ".or", ".xor"});
  if (!s.hasScalars(3) || s.mode > Xor || (s.mode < Add) != (op == "vote") ||
      s.type.kind == 'f')
    return nullptr;
  return op == "vote" ? vote : reduce;
}
