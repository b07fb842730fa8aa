//===- Access.cpp - Loads and stores, their checks and their counts -------===//

#include "Warp.h"

#include <algorithm>
#include <cinttypes>
#include <utility>

using namespace cudasim;

/// Generic addresses hold the space in their top byte; global ones have none.
static constexpr int kWindowShift = 56;

static uint64_t getWindow(Space space) {
  return space == Space::Global ? 0 : uint64_t(space) << kWindowShift;
}

//===----------------------------------------------------------------------===//
// Races on shared memory
//===----------------------------------------------------------------------===//

/// In a stamp, in place of a thread or a warp.
static constexpr unsigned kSeveral = kTick - 1, kInFlight = kTick - 2;

static void checkLastWrite(Warp &warp, unsigned lane, uint32_t address,
                           bool reads) {
  const Block &block = *warp.block;
  Stamp stamp = block.lastWrite[address];
  unsigned writer = stamp % kTick;
  const char *access = reads ? "reads" : "writes";
  warp.culprit = lane;
  if (stamp < block.start) {
    if (reads)
      fail(LaunchFailed, "reads shared byte %u, which was never written",
           address);
  } else if (writer == kInFlight) {
    fail(LaunchFailed, "%s shared byte %u before the wait for its cp.async",
         access, address);
  } else if (stamp < block.lastBarrier || writer == warp.getThread(lane)) {
    return;
  } else if (writer == kSeveral) {
    fail(LaunchFailed, "%s shared byte %u with no barrier after an atomic",
         access, address);
  } else if (writer / kLanes != warp.index ||
             (reads && warp.lastMet[lane][writer % kLanes] <= stamp)) {
    fail(LaunchFailed,
         "%s shared byte %u, which thread %u wrote with no barrier between",
         access, address, writer);
  }
}

/// Whether a barrier of this block lies between the write and now.
static bool isSettled(const Block &block, Stamp stamp) {
  return (stamp - block.start < block.lastBarrier - block.start) &
         (stamp % kTick != kInFlight);
}

void cudasim::noteRead(Warp &warp, unsigned lane, uint32_t address,
                       unsigned size) {
  Block &block = *warp.block;
  Stamp barrier = block.lastBarrier, mine = barrier + warp.index;
  for (uint32_t at = address; at < address + size; ++at) {
    if (!isSettled(block, block.lastWrite[at]))
      checkLastWrite(warp, lane, at, true);
    Stamp &read = block.lastRead[at];
    read = read < barrier || read == mine ? mine : barrier + kSeveral;
  }
}

/// `writer` is the thread, or kSeveral for an atomic, or kInFlight.
static void noteWrite(Warp &warp, unsigned lane, uint32_t address,
                      unsigned size, unsigned writer) {
  Block &block = *warp.block;
  for (uint32_t at = address; at < address + size; ++at) {
    Stamp &write = block.lastWrite[at], read = block.lastRead[at];
    bool isAtomic = writer == kSeveral;
    bool followsAtomic = write >= block.start && write % kTick == kSeveral;
    if (!isSettled(block, write) && (!isAtomic || !followsAtomic))
      checkLastWrite(warp, lane, at, isAtomic);
    if (read >= block.lastBarrier && read % kTick != warp.index) {
      warp.culprit = lane;
      fail(LaunchFailed,
           "writes shared byte %u, which another warp read with no barrier "
           "between",
           at);
    }
    write = block.now + writer;
  }
}

//===----------------------------------------------------------------------===//
// Addresses and counts
//===----------------------------------------------------------------------===//

namespace {
/// Where the lanes of one instruction read or write.
struct Request {
  Request(Warp &warp, const Address &address, Space space, unsigned size);

  /// Checks the first `bytes` at a lane's address, and finds them.
  void locate(unsigned lane, unsigned bytes, bool reads);
  void locateAll(Mask mask, bool reads);
  void checkOverlap(unsigned lane, Allocation &allocation, bool reads) const;
  void countGlobal();
  void countConflicts(uint64_t &conflicts) const;

  Warp &warp;
  Block &block;
  Space space;
  unsigned size;
  bool isNonCoherent = false;
  Mask global = 0, shared = 0;
  Lanes addresses;
  uint8_t *data[kLanes];
};
} // namespace

Request::Request(Warp &warp, const Address &address, Space space, unsigned size)
    : warp(warp), block(*warp.block), space(space), size(size) {
  const Lanes &bases = warp[address.base];
  uint64_t offset = address.offset, mask = address.baseMask;
  for (unsigned lane = 0; lane < kLanes; ++lane)
    addresses[lane] = (bases[lane] + offset) & mask;
}

static void countDistinct(Block &block, Allocation &allocation, uint64_t offset,
                          unsigned bytes) {
  if (allocation.readBits.empty()) {
    allocation.readBits.resize(allocation.size / 64 + 1);
    block.allocationsRead.push_back(&allocation);
  }
  uint64_t &word = allocation.readBits[offset / 64];
  uint64_t bits = ((uint64_t(1) << bytes) - 1) << offset % 64;
  block.counts.distinctReadBytes += __builtin_popcountll(bits & ~word);
  word |= bits;
}

/// The rules of programmatic dependent launch, for whole allocations.
void Request::checkOverlap(unsigned lane, Allocation &allocation,
                           bool reads) const {
  if (!reads && allocation.lastWriter != block.number)
    allocation.formerWriter =
        std::exchange(allocation.lastWriter, block.number);
  if (!block.launch.overlaps)
    return;
  uint64_t writer = allocation.lastWriter == block.number
                        ? allocation.formerWriter
                        : allocation.lastWriter;
  bool isInUse = writer >= block.firstRunning;
  if (!(warp.waitedForGrids >> lane & 1) && (isInUse || !reads))
    fail(LaunchFailed,
         "%s before griddepcontrol.wait what an earlier kernel may still use",
         reads ? "reads" : "writes");
  if (isNonCoherent && isInUse)
    fail(LaunchFailed,
         "ld.global.nc reads what a kernel that it overlaps writes");
}

void Request::locate(unsigned lane, unsigned bytes, bool reads) {
  uint64_t &address = addresses[lane];
  const Kernel &kernel = *block.launch.kernel;
  warp.culprit = lane;
  if (address & (size - 1))
    fail(MisalignedAddress, "0x%" PRIx64 " is misaligned for %u bytes", address,
         size);
  Space actual = space;
  if (space == Space::Generic) {
    actual = Space(address >> kWindowShift);
    if (actual != Space::Shared && actual != Space::Local)
      actual = Space::Global;
    address -= getWindow(actual);
  }
  auto within = [&](const char *name, const uint8_t *first, uint64_t limit) {
    if (address >= limit || bytes > limit - address)
      fail(IllegalAddress,
           "out of bounds: %u bytes at offset %" PRId64 " of %" PRIu64
           " bytes of %s",
           bytes, int64_t(address), limit, name);
    data[lane] = const_cast<uint8_t *>(first) + address;
  };
  if (actual == Space::Shared) {
    shared |= 1u << lane;
    return within("shared memory", block.shared.data(), block.shared.size());
  }
  if (actual == Space::Local)
    return within("local memory",
                  block.local.data() + warp.getThread(lane) * kernel.localBytes,
                  kernel.localBytes);
  if (actual == Space::Param)
    return within("parameters", block.launch.parameters.data(),
                  kernel.parameterBytes);

  Allocation *&found = block.lastAllocation;
  if (!found || !found->holds(address, bytes))
    found = &findAllocation(kernel.device, address, bytes, IllegalAddress);
  checkOverlap(lane, *found, reads);
  global |= 1u << lane;
  data[lane] = found->data + (address - found->address);
  (reads ? block.counts.readBytes : block.counts.writeBytes) += bytes;
  if (reads && block.countAll)
    countDistinct(block, *found, address - found->address, bytes);
}

void Request::locateAll(Mask mask, bool reads) {
  unsigned first = getFirstLane(mask);
  locate(first, size, reads);
  // Most requests stay within one allocation, and can be checked at once.
  if (global && !block.countAll) {
    const Allocation &found = *block.lastAllocation;
    uint64_t wrong = 0, base = found.address, last = found.size - size;
    uint64_t lowBits = size - 1;
    for (uint64_t lane = 0; lane < kLanes; ++lane) {
      uint64_t offset = addresses[lane] - base;
      wrong |= uint64_t((offset > last) | ((offset & lowBits) != 0)) << lane;
      data[lane] = found.data + std::min(offset, last);
    }
    mask &= wrong;
  }
  forEachLane(mask & ~(1u << first),
              [&](unsigned lane) { locate(lane, size, reads); });
}

void Request::countGlobal() {
  if (!global || !block.countAll)
    return;
  uint64_t sectors[kLanes], *end = sectors;
  forEachLane(global, [&](unsigned lane) {
    uint64_t sector = addresses[lane] / 32;
    if (end == sectors ||
        (end[-1] != sector && std::find(sectors, end, sector) == end))
      *end++ = sector;
  });
  ++block.counts.requests;
  block.counts.sectors += end - sectors;
}

/// A wavefront moves one word of each of 32 banks. So 8-byte accesses go half a
/// warp at a time and 16-byte ones a quarter, and only lanes of the same part
/// can conflict. Lanes that name the same word share it.
void Request::countConflicts(uint64_t &conflicts) const {
  if (!shared || !block.countAll)
    return;
  unsigned width = std::max(size, 4u), part = 128 / width;
  for (unsigned first = 0; first < kLanes; first += part) {
    uint32_t units[kLanes][kLanes];
    uint8_t depths[kLanes] = {}, wavefronts = 1;
    Mask lanes = shared & kAllLanes >> (kLanes - part) << first;
    forEachLane(lanes, [&](unsigned lane) {
      uint32_t unit = addresses[lane] & -width, bank = unit / 4 % 32;
      uint32_t *end = units[bank] + depths[bank];
      if (std::find(units[bank], end, unit) != end)
        return;
      *end = unit;
      wavefronts = std::max(wavefronts, ++depths[bank]);
    });
    conflicts += wavefronts - 1;
  }
}

//===----------------------------------------------------------------------===//
// Instructions
//===----------------------------------------------------------------------===//

template <typename T>
static T readAs(const uint8_t *data) {
  T value;
  std::memcpy(&value, data, sizeof(T));
  return value;
}

template <typename T>
static void load(Warp &warp, const Instruction &in, Mask mask) {
  Request request(warp, in.addresses[0], in.space, in.count * sizeof(T));
  request.isNonCoherent = in.isNonCoherent;
  // Lanes mostly read the same parameter, so one can read for all.
  unsigned first = getFirstLane(mask);
  uint64_t differences = in.space != Space::Param;
  for (uint64_t address : request.addresses)
    differences |= address ^ request.addresses[first];
  request.locateAll(differences ? mask : 1u << first, true);
  request.countGlobal();
  request.countConflicts(warp.block->counts.plainConflicts);
  forEachLane(request.shared, [&](unsigned lane) {
    noteRead(warp, lane, request.addresses[lane], request.size);
  });
  const Type type = in.type;
  for (unsigned i = 0; i < in.count; ++i) {
    auto get = [&](unsigned lane) {
      T value = readAs<T>(request.data[lane] + i * sizeof(T));
      return (value ^ type.sign) - type.sign;
    };
    Lanes &target = warp[in.operands[i]];
    if (!differences && mask == kAllLanes)
      target.fill(get(first));
    else
      forEachLane(mask, [&](unsigned lane) {
        target[lane] = get(differences ? lane : first);
      });
  }
}

template <typename T>
static void store(Warp &warp, const Instruction &in, Mask mask) {
  Request request(warp, in.addresses[0], in.space, in.count * sizeof(T));
  request.locateAll(mask, false);
  request.countGlobal();
  request.countConflicts(warp.block->counts.plainConflicts);
  forEachLane(request.shared, [&](unsigned lane) {
    noteWrite(warp, lane, request.addresses[lane], request.size,
              warp.getThread(lane));
  });
  for (unsigned i = 0; i < in.count; ++i) {
    const Lanes &values = warp[in.operands[i]];
    forEachLane(mask, [&](unsigned lane) {
      T value = values[lane];
      std::memcpy(request.data[lane] + i * sizeof(T), &value, sizeof(T));
    });
  }
}

/// `in.count` is 1 for atom, which has a result, and 0 for red.
template <bool Compares>
static void updateAtomically(Warp &warp, const Instruction &in, Mask mask) {
  Request request(warp, in.addresses[0], in.space, in.type.getBytes());
  request.locateAll(mask, false);
  request.countGlobal();
  request.countConflicts(warp.block->counts.plainConflicts);
  forEachLane(mask, [&](unsigned lane) {
    bool isShared = request.shared >> lane & 1;
    if (isShared)
      noteWrite(warp, lane, request.addresses[lane], request.size, kSeveral);
    uint64_t old = 0, value = warp[in.operands[in.count]][lane];
    std::memcpy(&old, request.data[lane], request.size);
    if (Compares) {
      bool isEqual = std::memcmp(&old, &value, request.size) == 0;
      value = isEqual ? warp[in.operands[2]][lane] : old;
    } else if (in.type.kind != 'f') {
      value += old;
    } else if (in.type.bits == 64) {
      value = bitCast<uint64_t>(bitCast<double>(old) + bitCast<double>(value));
    } else {
      // In global memory it flushes subnormals.
      auto flush = [&](uint32_t bits) {
        return isShared || bits & 0x7f800000 ? bits : bits & 0x80000000;
      };
      value = flush(bitCast<uint32_t>(bitCast<float>(flush(old)) +
                                      bitCast<float>(flush(value))));
    }
    std::memcpy(request.data[lane], &value, request.size);
    if (in.count)
      warp[in.operands[0]][lane] = old;
  });
}

/// Eight lanes name the rows of each matrix; `in.mode` transposes.
static void loadMatrices(Warp &warp, const Instruction &in, Mask mask) {
  if (mask != kAllLanes)
    fail(LaunchFailed, "it needs all 32 lanes, but has 0x%x", mask);
  Request rows(warp, in.addresses[0], in.space, 16);
  Mask naming = kAllLanes >> (kLanes - 8 * in.count);
  rows.locateAll(naming, true);
  if (rows.shared != naming)
    fail(IllegalAddress, "a row is not in shared memory");
  ++warp.block->counts.ldmatrix;
  rows.countConflicts(warp.block->counts.ldmatrixConflicts);
  for (unsigned i = 0; i < in.count; ++i) {
    Lanes &target = warp[in.operands[i]];
    for (unsigned lane = 0; lane < kLanes; ++lane) {
      auto get = [&](unsigned row, unsigned column) -> uint32_t {
        if (in.mode)
          std::swap(row, column);
        noteRead(warp, lane, rows.addresses[8 * i + row] + 2 * column, 2);
        return readAs<uint16_t>(rows.data[8 * i + row] + 2 * column);
      };
      target[lane] =
          get(lane / 4, lane % 4 * 2) | get(lane / 4, lane % 4 * 2 + 1) << 16;
    }
  }
}

/// The bytes move at once, but touching them before their wait is a fault.
static void copyAsync(Warp &warp, const Instruction &in, Mask mask) {
  unsigned size = warp[in.operands[0]][getFirstLane(mask)];
  if (size != 16 && (in.mode || (size != 4 && size != 8)))
    fail(LaunchFailed, "it cannot copy %u bytes", size);
  Request to(warp, in.addresses[0], Space::Shared, size);
  Request from(warp, in.addresses[1], Space::Global, size);
  to.locateAll(mask, false);
  forEachLane(mask, [&](unsigned lane) {
    uint32_t address = to.addresses[lane];
    uint32_t bytes = in.operands[1] ? warp[in.operands[1]][lane] : size;
    noteWrite(warp, lane, address, size, kInFlight);
    warp.copies[lane].push_back({address, size, warp.committedGroups[lane]});
    warp.culprit = lane;
    if (bytes > size)
      fail(LaunchFailed, "a source of %u bytes for a copy of %u", bytes, size);
    std::memset(to.data[lane], 0, size);
    if (bytes) {
      from.locate(lane, bytes, true);
      std::memcpy(to.data[lane], from.data[lane], bytes);
    }
  });
  ++warp.block->counts.cpAsync;
  from.countGlobal();
  to.countConflicts(warp.block->counts.cpAsyncConflicts);
}

static void commitCopies(Warp &warp, const Instruction &, Mask mask) {
  forEachLane(mask, [&](unsigned lane) { ++warp.committedGroups[lane]; });
}

/// Without an operand, it waits for all copies, committed or not.
static void waitForCopies(Warp &warp, const Instruction &in, Mask mask) {
  Block &block = *warp.block;
  forEachLane(mask, [&](unsigned lane) {
    std::vector<AsyncCopy> &copies = warp.copies[lane];
    auto copy = copies.begin();
    for (; copy != copies.end(); ++copy) {
      if (in.operands[0] && warp.committedGroups[lane] - copy->group <=
                                warp[in.operands[0]][lane])
        break;
      std::fill_n(&block.lastWrite[copy->address], copy->size,
                  block.now + warp.getThread(lane));
    }
    copies.erase(copies.begin(), copy);
  });
}

static Space takeSpace(Statement &s) {
  static constexpr Space spaces[] = {
      Space::Generic, Space::Global, Space::Global, Space::Shared,
      Space::Shared,  Space::Local,  Space::Param};
  return spaces[1 + s.takeOneOf({".global", ".const", ".shared", ".shared::cta",
                                 ".local", ".param"})];
}

/// Caches are not modelled, and all accesses happen in one order.
static void dropHints(Statement &s) {
  s.isNonCoherent = s.take(".nc");
  s.takeOneOf(
      {".volatile", ".relaxed", ".acquire", ".release", ".acq_rel", ".sc"});
  s.takeOneOf({".cta", ".gpu", ".gl", ".sys"});
  s.takeOneOf({".ca", ".cg", ".cs", ".lu", ".cv", ".wb", ".wt",
               ".L1::no_allocate", ".L1::evict_first", ".L1::evict_last"});
  s.takeOneOf({".L2::64B", ".L2::128B", ".L2::256B"});
}

static Handler decodeCopy(Statement &s) {
  if (s.shape.empty() && s.take(".commit_group"))
    return commitCopies;
  if (s.shape.empty() ? s.take(".wait_all")
                      : s.hasScalars(1) && s.take(".wait_group"))
    return waitForCopies;
  s.mode = s.takeOneOf({".ca", ".cg"});
  dropHints(s);
  // A predicate in place of the source's size means something else.
  bool isValid = s.mode < 2 && !s.hasPredicate &&
                 (s.shape == "aa1" || s.shape == "aa11") && s.take(".global") &&
                 takeSpace(s) == Space::Shared;
  return isValid ? copyAsync : nullptr;
}

static Handler decodeLoadOrStore(Statement &s) {
  bool loads = s.opcode == "ld";
  s.count = 1 << (1 + s.takeOneOf({".v2", ".v4"}));
  std::string values = std::to_string(s.count);
  if (s.shape != (loads ? values + "a" : "a" + values) ||
      s.count * s.type.getBytes() > 16 || (!loads && s.space == Space::Param))
    return nullptr;
  switch (s.type.getBytes()) {
  case 1:
    return loads ? load<uint8_t> : store<uint8_t>;
  case 2:
    return loads ? load<uint16_t> : store<uint16_t>;
  case 4:
    return loads ? load<uint32_t> : store<uint32_t>;
  case 8:
    return loads ? load<uint64_t> : store<uint64_t>;
  default:
    return nullptr;
  }
}

Handler cudasim::decodeAccess(Statement &s) {
  std::string_view op = s.opcode;
  if (op == "cp" && s.take(".async"))
    return decodeCopy(s);
  if (op == "cvta" && s.hasScalars(2) && s.type.bits == 64) {
    s.space = takeSpace(s);
    if (s.space == Space::Generic || s.space == Space::Param)
      return nullptr;
    return s.take(".to") ? LANEWISE(a - getWindow(in.space))
                         : LANEWISE(a + getWindow(in.space));
  }
  // It changes nothing, but an address outside all memory would be a mistake.
  if (op == "prefetch" && s.shape == "a" && s.take(".global") && s.take(".L2"))
    return [](Warp &warp, const Instruction &in, Mask mask) {
      Request request(warp, in.addresses[0], Space::Global, 1);
      forEachLane(mask, [&](unsigned lane) {
        findAllocation(warp.block->launch.kernel->device,
                       request.addresses[lane], 1, IllegalAddress);
      });
    };
  if (op == "ldmatrix") {
    s.flow = Flow::Collective;
    s.space = takeSpace(s);
    s.mode = s.take(".trans");
    s.count = (1 << (1 + s.takeOneOf({".x1", ".x2", ".x4"}))) / 2;
    bool isValid = s.take(".sync") && s.take(".aligned") && s.take(".m8n8") &&
                   s.type.bits == 16 &&
                   s.shape == std::to_string(s.count) + "a";
    return isValid ? loadMatrices : nullptr;
  }
  if (op != "ld" && op != "st" && op != "atom" && op != "red" &&
      op != "membar" && op != "fence")
    return nullptr;
  dropHints(s);
  if (op == "membar" || op == "fence")
    return [](Warp &, const Instruction &, Mask) {};
  s.space = takeSpace(s);
  if (op == "ld" || op == "st")
    return decodeLoadOrStore(s);
  s.count = op == "atom";
  if (s.take(".cas"))
    return s.type.bits >= 32 && s.shape == "1a11" ? updateAtomically<true>
                                                  : nullptr;
  bool isValid = s.take(".add") && s.type.bits >= 32 &&
                 s.shape == (s.count ? "1a1" : "a1");
  return isValid ? updateAtomically<false> : nullptr;
}
