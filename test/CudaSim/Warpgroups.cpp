//===- Warpgroups.cpp - Hopper's products from shared memory --------------===//
//
// The sums change at once, since `ptxas` guards registers itself. The operands
// count as being read until the wait.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

#include <algorithm>

using namespace cudasim;

static constexpr unsigned kChunkBytes = 16, kRowBytes = 32, kWarpRows = 16;

/// For an operand whose rows run along the depth, with a swizzle.
static uint32_t locate(uint64_t descriptor, unsigned row, unsigned byte) {
  unsigned mode = descriptor >> 62;
  if (mode == 0 || (descriptor >> 49 & 7))
    fail(LaunchFailed, "unknown kind of matrix descriptor");
  unsigned width = 256 >> mode;
  uint32_t start = (descriptor & 0x3fff) << 4;
  uint32_t eightRows = (descriptor >> 32 & 0x3fff) << 4;
  uint32_t address = start + row / 8 * eightRows + row % 8 * width + byte;
  return address ^ (address >> 3 & (width - kChunkBytes));
}

static const uint8_t *readChunk(Warp &warp, uint32_t address) {
  Block &block = *warp.block;
  if (address + kChunkBytes > block.shared.size())
    fail(IllegalAddress, "out of bounds: shared byte %u", address);
  noteRead(warp, 0, address, kChunkBytes);
  Stamp write = block.lastWrite[address];
  if (block.lastProxyFence[write % kTick / kLanes % 32] <= write)
    fail(LaunchFailed, "reads shared byte %u with no fence.proxy.async",
         address);
  warp.productReads.push_back(
      {address, warp.committedProducts, block.now += kTick});
  return &block.shared[address];
}

/// `Word` is as wide as an element. Each warp has 16 of the 64 rows.
template <typename Word, typename Element, typename Get, typename Finish>
static void multiply(Warp &warp, const Instruction &in, Get get,
                     Finish finish) {
  constexpr unsigned depth = kRowBytes / sizeof(Word);
  const uint32_t *sums = in.manyOperands.data(), *rest = sums + in.count;
  if (warp.getTrueLanes(rest[2]) != kAllLanes)
    fail(LaunchFailed, "unknown form, which drops the sums so far");
  auto read = [&](unsigned side, unsigned first, unsigned count) {
    std::vector<std::array<Element, depth>> lines(count);
    for (unsigned line = 0; line < count; ++line) {
      Word words[depth];
      for (unsigned half : {0, 1})
        std::memcpy(words + half * depth / 2,
                    readChunk(warp, locate(warp[rest[side]][0], first + line,
                                           half * kChunkBytes)),
                    kChunkBytes);
      for (unsigned k = 0; k < depth; ++k)
        lines[line][k] = get(side ? in.type : in.source, words[k]);
    }
    return lines;
  };
  auto rows = read(0, warp.index % 4 * kWarpRows, kWarpRows);
  auto columns = read(1, 0, in.count * 2);
  for (unsigned i = 0; i < in.count; ++i)
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      const auto &row = rows[i / 2 % 2 * 8 + lane / 4];
      const auto &column = columns[i / 4 * 8 + lane % 4 * 2 + i % 2];
      decltype(row[0] * column[0]) sum = 0;
      for (unsigned k = 0; k < depth; ++k)
        sum += row[k] * column[k];
      warp[sums[i]][lane] = finish(sum, uint32_t(warp[sums[i]][lane]));
    }
  warp.block->counts.mma += in.count / 4;
}

static void multiplyIntegers(Warp &warp, const Instruction &in, Mask) {
  multiply<uint8_t, int16_t>(
      warp, in,
      [](const Type &type, uint64_t bits) { return type.extend(bits); },
      [](uint32_t sum, uint32_t addend) { return sum + addend; });
}

template <typename Word>
static void multiplyFloats(Warp &warp, const Instruction &in, Mask) {
  // The signs of A and B, and for 16 bits whether each is transposed.
  for (unsigned i = 0; i < 2 * sizeof(Word); ++i)
    if (warp[in.manyOperands[in.count + 3 + i]][0] != (i < 2))
      fail(LaunchFailed, "unknown form, which negates or transposes");
  multiply<Word, double>(
      warp, in, decodeNumber, [](double sum, uint32_t addend) {
        return bitCast<uint32_t>(float(sum + bitCast<float>(addend)));
      });
}

static void waitForProducts(Warp &warp, const Instruction &in, Mask) {
  auto read = warp.productReads.begin();
  for (; read != warp.productReads.end() &&
         warp.committedProducts - read->group > warp[in.operands[0]][0];
       ++read) {
    if (warp.block->lastWrite[read->address] >= read->start)
      fail(LaunchFailed,
           "shared byte %u was written before the wait for its wgmma",
           read->address);
    noteRead(warp, 0, read->address, kChunkBytes);
  }
  warp.productReads.erase(warp.productReads.begin(), read);
}

static Handler decodeProduct(Statement &s) {
  if (s.types.size() != 3 || s.types[0].bits != 32)
    return nullptr;
  // From here on, `source` is the type of A and `type` that of B.
  s.type = s.types[2];
  bool isInteger =
      s.types[0].kind == 's' && s.source.bits == 8 && s.type.bits == 8;
  bool isFloat = s.types[0].kind == 'f' && s.type.kind == 'f' &&
                 s.type.bits <= 16 &&
                 s.source.fractionBits == s.type.fractionBits;
  std::string scalars(isInteger ? 3 : s.type.bits == 8 ? 5 : 7, '1');
  s.count = s.manyOperands.size() - scalars.size();
  bool isValid = (isInteger || isFloat) && s.shape.substr(1) == scalars &&
                 s.take(".m64n" + std::to_string(s.count * 2) +
                        (s.type.bits == 8 ? "k32" : "k16"));
  if (!isValid || isInteger)
    return isValid ? multiplyIntegers : nullptr;
  return s.type.bits == 8 ? multiplyFloats<uint8_t> : multiplyFloats<uint16_t>;
}

Handler cudasim::decodeWarpgroup(Statement &s) {
  if (s.opcode == "fence" && s.take(".proxy") && s.take(".async")) {
    s.take(".shared::cta");
    return [](Warp &warp, const Instruction &, Mask) {
      warp.block->lastProxyFence[warp.index] = warp.block->now += kTick;
    };
  }
  if (s.opcode != "wgmma" || !s.take(".sync") || !s.take(".aligned"))
    return nullptr;
  s.flow = Flow::Collective;
  if (s.shape.empty() && s.take(".fence"))
    return [](Warp &, const Instruction &, Mask) {};
  if (s.shape.empty() && s.take(".commit_group"))
    return
        [](Warp &warp, const Instruction &, Mask) { ++warp.committedProducts; };
  if (s.hasScalars(1) && s.take(".wait_group"))
    return waitForProducts;
  return !s.shape.empty() && s.take(".mma_async") ? decodeProduct(s) : nullptr;
}
