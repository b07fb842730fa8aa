//===- Integers.cpp - Moves, and arithmetic on integers and bits ----------===//
//
// One handler serves all widths: it computes in 64 bits, on extended sources
// where their upper bits matter.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

#include <algorithm>

using namespace cudasim;

/// Maps values of any integer type to unsigned ones in the same order.
static uint64_t getRank(const Type &type, uint64_t value) {
  return (value & type.mask) ^ type.sign;
}

static uint64_t multiplyHigh(const Type &type, uint64_t a, uint64_t b) {
  if (type.bits < 64)
    return type.extend(a) * type.extend(b) >> type.bits;
  uint64_t high = __uint128_t(a) * b >> 64;
  return high - (a & type.sign ? b : 0) - (b & type.sign ? a : 0);
}

/// PTX leaves the quotient of a division by zero to the machine.
static uint64_t divide(const Type &type, uint64_t a, uint64_t b) {
  a = type.extend(a), b = type.extend(b);
  if (b == 0)
    return UINT64_MAX;
  if (!type.sign)
    return a / b;
  return b == UINT64_MAX ? -a : int64_t(a) / int64_t(b);
}

static uint64_t shiftLeft(uint64_t value, uint32_t amount) {
  return amount < 64 ? value << amount : 0;
}

static uint64_t shiftRight(const Type &type, uint64_t value, uint32_t amount) {
  if (type.sign)
    return int64_t(type.extend(value)) >> std::min(amount, 63u);
  return amount < 64 ? (value & type.mask) >> amount : 0;
}

static uint64_t join(uint32_t low, uint32_t high) {
  return uint64_t(high) << 32 | low;
}

static uint64_t permuteBytes(uint64_t bytes, uint64_t selectors) {
  uint64_t result = 0;
  for (unsigned i = 0; i < 4; ++i) {
    uint64_t selector = selectors >> 4 * i;
    uint64_t byte = bytes >> 8 * (selector & 7) & 0xff;
    result |= (selector & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;
  }
  return result;
}

static uint64_t extractField(const Type &type, uint64_t value, uint8_t position,
                             uint8_t length) {
  uint64_t mask = shiftLeft(1, length) - 1;
  uint64_t sign = type.sign ? mask ^ mask >> 1 : 0;
  return ((shiftRight(type, value, position) & mask) ^ sign) - sign;
}

static uint64_t insertField(uint64_t field, uint64_t value, uint8_t position,
                            uint8_t length) {
  uint64_t mask = shiftLeft(shiftLeft(1, length) - 1, position);
  return (value & ~mask) | (shiftLeft(field, position) & mask);
}

static uint64_t lookUp(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
  uint64_t result = 0;
  for (unsigned row = 0; row < 8; ++row)
    result |= -(table >> row & 1) & (row & 4 ? a : ~a) & (row & 2 ? b : ~b) &
              (row & 1 ? c : ~c);
  return result;
}

static uint64_t countLeadingZeros(const Type &type, uint64_t value) {
  value &= type.mask;
  return type.bits - (value ? 64 - __builtin_clzll(value) : 0);
}

static uint64_t reverseBits(const Type &type, uint64_t value) {
  uint64_t result = 0;
  for (unsigned bit = 0; bit < type.bits; ++bit)
    result = result << 1 | (value >> bit & 1);
  return result;
}

static uint64_t dotBytes(const Instruction &in, uint64_t a, uint64_t b) {
  auto get = [](const Type &type, uint64_t bits) {
    return ((bits & 0xff) ^ type.sign >> 24) - (type.sign >> 24);
  };
  uint64_t sum = 0;
  for (unsigned shift = 0; shift < 32; shift += 8)
    sum += get(in.type, a >> shift) * get(in.source, b >> shift);
  return sum;
}

static uint64_t saturate(const Type &to, const Type &from, uint64_t value) {
  value = from.extend(value);
  if (from.sign && int64_t(value) < 0)
    return std::max<int64_t>(value, -to.sign);
  return std::min(value, to.mask - to.sign);
}

static void unpack(Warp &warp, const Instruction &in, Mask mask) {
  Lanes whole = warp[in.operands[in.count]];
  for (unsigned i = 0, width = in.type.bits / in.count; i < in.count; ++i) {
    warp.write(in.operands[i], whole, mask);
    for (uint64_t &value : whole)
      value >>= width;
  }
}

static Handler decodeMove(Statement &s) {
  if (s.shape == "11")
    return LANEWISE(a);
  if (s.shape == "21" || s.shape == "41") {
    s.count = s.shape[0] - '0';
    return unpack;
  }
  s.count = s.type.bits / (s.shape == "12" ? 2 : 4);
  if (s.shape == "12")
    return LANEWISE(insertField(b, a, in.count, in.count));
  if (s.shape == "14")
    return LANEWISE(insertField(insertField(d, c, in.count, in.count),
                                insertField(b, a, in.count, in.count),
                                2 * in.count, 2 * in.count));
  return nullptr;
}

static Handler decodeUnary(Statement &s) {
  std::string_view op = s.opcode;
  if (op == "not")
    return LANEWISE(~a);
  if (op == "neg")
    return LANEWISE(-a);
  if (op == "abs")
    return LANEWISE(a & in.type.sign ? -a : a);
  if (op == "popc")
    return LANEWISE(__builtin_popcountll(a & in.type.mask));
  if (op == "clz")
    return LANEWISE(countLeadingZeros(in.type, a));
  if (op == "brev")
    return LANEWISE(reverseBits(in.type, a));
  if (op == "bfind" && !s.type.sign && s.take(".shiftamt"))
    return LANEWISE(a & in.type.mask ? countLeadingZeros(in.type, a) : -1);
  if (op == "bfind" && !s.type.sign)
    return LANEWISE(in.type.bits - 1 - countLeadingZeros(in.type, a));
  if (op == "cvt" && s.take(".sat"))
    return LANEWISE(saturate(in.type, in.source, a));
  if (op == "cvt")
    return LANEWISE(in.type.extend(in.source.extend(a)));
  return nullptr;
}

static Handler decodeBinary(Statement &s) {
  std::string_view op = s.opcode;
  if (op == "add")
    return LANEWISE(a + b);
  if (op == "sub")
    return LANEWISE(a - b);
  if (op == "mul" && s.take(".lo"))
    return LANEWISE(a * b);
  if (op == "mul" && s.take(".wide"))
    return LANEWISE(in.type.extend(a) * in.type.extend(b));
  if (op == "mul" && s.take(".hi"))
    return LANEWISE(multiplyHigh(in.type, a, b));
  if (op == "div")
    return LANEWISE(divide(in.type, a, b));
  if (op == "rem")
    return LANEWISE(a - divide(in.type, a, b) * b);
  if (op == "min")
    return LANEWISE(getRank(in.type, a) < getRank(in.type, b) ? a : b);
  if (op == "max")
    return LANEWISE(getRank(in.type, a) > getRank(in.type, b) ? a : b);
  if (op == "and")
    return LANEWISE(a & b);
  if (op == "or")
    return LANEWISE(a | b);
  if (op == "xor")
    return LANEWISE(a ^ b);
  if (op == "shl")
    return LANEWISE(shiftLeft(a, b));
  if (op == "shr")
    return LANEWISE(shiftRight(in.type, a, b));
  if (op != "setp")
    return nullptr;
  s.mode = takeComparison(s);
  if (!s.mode || s.mode > (Greater | Equal))
    return nullptr;
  return LANEWISE(compare(in.mode, getRank(in.type, a), getRank(in.type, b)));
}

static Handler decodeTernary(Statement &s) {
  std::string_view op = s.opcode;
  if (op == "mad" && s.take(".lo"))
    return LANEWISE(a * b + c);
  if (op == "mad" && s.take(".wide"))
    return LANEWISE(in.type.extend(a) * in.type.extend(b) + c);
  if (op == "mad" && s.take(".hi"))
    return LANEWISE(multiplyHigh(in.type, a, b) + c);
  if (op == "prmt")
    return LANEWISE(permuteBytes(join(a, b), c));
  if (op == "bfe")
    return LANEWISE(extractField(in.type, a, b, c));
  if (op == "dp4a")
    return LANEWISE(dotBytes(in, a, b) + c);
  if (op == "cvt" && s.type.bits == 8 && s.take(".pack") && s.take(".sat"))
    return LANEWISE(c << 16 | (saturate(in.type, in.source, a) & 0xff) << 8 |
                    (saturate(in.type, in.source, b) & 0xff));
  if (op != "shf")
    return nullptr;
  s.mode = s.take(".clamp");
  if (!s.mode && !s.take(".wrap"))
    return nullptr;
  static constexpr auto getAmount = [](const Instruction &in, uint32_t amount) {
    return in.mode ? std::min(amount, 32u) : amount & 31;
  };
  if (s.take(".l"))
    return LANEWISE(join(a, b) << getAmount(in, c) >> 32);
  return s.take(".r") ? LANEWISE(join(a, b) >> getAmount(in, c)) : nullptr;
}

Handler cudasim::decodeInteger(Statement &s) {
  if (!s.type.kind)
    return nullptr;
  if (s.opcode == "mov")
    return decodeMove(s);
  if (s.opcode == "selp" && s.hasScalars(4))
    return LANEWISE(c & 1 ? a : b);
  if (s.type.kind == 'f' || s.source.kind == 'f')
    return nullptr;
  if (s.opcode == "bfi" && s.hasScalars(5))
    return LANEWISE(insertField(a, b, c, d));
  if (s.opcode == "lop3" && s.hasScalars(5))
    return LANEWISE(lookUp(a, b, c, d));
  return s.hasScalars(2)   ? decodeUnary(s)
         : s.hasScalars(3) ? decodeBinary(s)
         : s.hasScalars(4) ? decodeTernary(s)
                           : nullptr;
}
