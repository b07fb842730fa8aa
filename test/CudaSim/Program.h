//===- Program.h - Decoded PTX ----------------------------------*- C++ -*-===//

#ifndef QDQ_TEST_CUDASIM_PROGRAM_H
#define QDQ_TEST_CUDASIM_PROGRAM_H

#include "Memory.h"

#include <array>
#include <initializer_list>
#include <string_view>

namespace cudasim {

struct Warp;
struct Instruction;

/// A bit for each lane of a warp.
using Mask = uint32_t;
using Handler = void (*)(Warp &, const Instruction &, Mask);
using Dim3 = std::array<unsigned, 3>;

struct Type {
  /// 'b', 'u', 's', 'f' or 'p', as in PTX; 0 for none.
  char kind = 0;
  /// Of one element, if there are two.
  unsigned bits = 0;
  unsigned fractionBits = 0;
  bool isPair = false;
  uint64_t mask = 0;
  /// Zero unless the type is a signed integer.
  uint64_t sign = 0;

  /// A register's bits above its type are arbitrary, so readers extend.
  uint64_t extend(uint64_t value) const {
    return ((value & mask) ^ sign) - sign;
  }
  unsigned getBytes() const { return bits / (isPair ? 4 : 8); }
};

enum class Space { Generic, Global, Shared, Local, Param };
enum class Rounding { Nearest, Zero, Down, Up };

/// What the scheduler does with an instruction.
enum class Flow { Next, Branch, Exit, Barrier, Collective };

struct Address {
  uint32_t base = 0;
  uint64_t baseMask = 0;
  uint64_t offset = 0;
};

struct Instruction {
  Handler run = nullptr;
  Flow flow = Flow::Next;
  /// The predicate register, or 0 for none.
  uint32_t guard = 0;
  bool guardNegated = false;
  /// Registers in the order of the text; constants have registers too.
  std::array<uint32_t, 14> operands = {};
  /// All of them, for an instruction that has more.
  std::vector<uint32_t> manyOperands;
  /// The first two types in the text.
  Type type, source;
  std::array<Address, 2> addresses;
  Space space = Space::Generic;
  Rounding rounding = Rounding::Nearest;
  bool flush = false, saturate = false, relu = false;
  /// A load by the cache that does not see later writes.
  bool isNonCoherent = false;
  /// Elements of a vector, matrices or bytes.
  unsigned count = 1;
  /// A choice among the forms that share a handler.
  unsigned mode = 0;
  /// The register with the lanes that a collective waits for; 0 for all.
  uint32_t members = 0;
  std::vector<uint32_t> targets;
  unsigned line = 0;
  std::string_view text;
};

/// An instruction while it is decoded. A modifier that no decoder takes makes
/// it unknown, so that none is ignored by accident.
struct Statement : Instruction {
  std::string_view opcode;
  std::vector<std::string_view> modifiers;
  std::vector<Type> types;
  /// For each operand, its number of registers, or 'a' for an address.
  std::string shape;
  bool hasPredicate = false;

  bool take(std::string_view modifier);
  /// The index of the choice that was present, or -1.
  int takeOneOf(std::initializer_list<std::string_view> choices);
  bool hasScalars(size_t number) const {
    return shape == std::string(number, '1');
  }
};

/// Each returns null for a statement that is not one of its own.
Handler decodeAccess(Statement &statement);
Handler decodeCollective(Statement &statement);
Handler decodeFloat(Statement &statement);
Handler decodeInteger(Statement &statement);
Handler decodeWarpgroup(Statement &statement);

double decodeNumber(const Type &type, uint64_t bits);

/// Registers that every kernel has; each index takes three, for x, y and z.
enum Register : uint32_t {
  Sink = 0,
  ThreadIndex = 1,
  BlockSize = 4,
  BlockIndex = 7,
  GridSize = 10,
  LaneIndex = 13,
  FirstFreeRegister = 14,
};

constexpr unsigned kDefaultSharedBytes = 48 << 10;

/// But for Hopper, the least that any GPU since Ampere gives a block.
inline unsigned getMaxSharedBytes(unsigned architecture) {
  return (architecture == 90 ? 227 : 99) << 10;
}

struct Kernel {
  struct Parameter {
    unsigned offset, size;
  };
  std::string name;
  int device = 0;
  std::vector<Parameter> parameters;
  std::vector<Instruction> code;
  /// What each register holds at a launch.
  std::vector<uint64_t> registers;
  unsigned parameterBytes = 0, localBytes = 0, staticSharedBytes = 0;
  unsigned maxDynamicSharedBytes = 0;
  unsigned maxThreads = 1024;
  Dim3 requiredBlock = {};
};

struct Module {
  Module() = default;
  Module(const Module &) = delete;
  ~Module();

  /// Decodes all of `text`, and places its variables on `device`.
  void parse(int device, unsigned architecture);

  std::string text;
  std::vector<Kernel> kernels;
  std::vector<uint64_t> variables;
};

struct Launch {
  const Kernel *kernel;
  Dim3 grid, block;
  unsigned dynamicSharedBytes;
  std::vector<uint8_t> parameters;
  /// Whether it may start while the kernels ahead of it still run.
  bool overlaps = false;
};

/// Some are counted only on request, as they take time.
struct Counts {
  uint64_t readBytes = 0, writeBytes = 0, distinctReadBytes = 0;
  uint64_t requests = 0, sectors = 0;
  uint64_t plainConflicts = 0, ldmatrixConflicts = 0, cpAsyncConflicts = 0;
  uint64_t mma = 0, ldmatrix = 0, cpAsync = 0, instructions = 0;
};

/// Runs only the first `mostBlocks`.
Counts execute(const Launch &launch, bool countAll, uint64_t mostBlocks);

} // namespace cudasim

#endif // QDQ_TEST_CUDASIM_PROGRAM_H
