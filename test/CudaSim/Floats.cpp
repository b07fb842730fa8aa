//===- Floats.cpp - Arithmetic on floats, and conversions -----------------===//
//
// Plain f32 and f64 instructions are the host's. All others compute in double
// and round in software. The .approx and .full forms are left unknown, since
// PTX does not say which bits they give.
//
//===----------------------------------------------------------------------===//

#include "Warp.h"

#include <algorithm>
#include <cmath>

using namespace cudasim;

static float toFloat(uint64_t bits) { return bitCast<float>(uint32_t(bits)); }
static double toDouble(uint64_t bits) { return bitCast<double>(bits); }
static uint64_t toBits(double value) { return bitCast<uint64_t>(value); }
/// A GPU does not keep the payload of a NaN.
static uint64_t toBits(float value) {
  return std::isnan(value) ? 0x7fffffff : bitCast<uint32_t>(value);
}

static uint64_t getSignBit(const Type &type) {
  return type.mask ^ type.mask >> 1;
}

static uint64_t getInfinity(const Type &type) {
  return type.mask >> 1 >> type.fractionBits << type.fractionBits;
}

double cudasim::decodeNumber(const Type &type, uint64_t bits) {
  if (type.bits == 64)
    return toDouble(bits);
  if (type.bits == 8) {
    // e4m3 has no infinity, and one magnitude for NaN.
    int exponent = bits >> 3 & 15;
    double magnitude = (bits & 0x7f) == 0x7f
                           ? NAN
                           : std::ldexp((bits & 7) + (exponent ? 8 : 0),
                                        std::max(exponent, 1) - 10);
    return bits & 0x80 ? -magnitude : magnitude;
  }
  if (type.fractionBits != 10)
    return toFloat(bits << (32 - type.bits));
  double magnitude;
  int exponent = bits >> 10 & 31;
  if (exponent == 0)
    magnitude = (bits & 0x3ff) * 0x1p-24;
  else if (exponent == 31)
    magnitude = bits & 0x3ff ? NAN : INFINITY;
  else
    magnitude = toDouble(((bits & 0x7fff) << 42) + (uint64_t(1008) << 52));
  return bits & 0x8000 ? -magnitude : magnitude;
}

/// Rounds `magnitude` times two to the `exponent` to the instruction's type.
static uint64_t roundToType(const Instruction &in, bool negative,
                            uint64_t magnitude, int exponent) {
  const Type &type = in.type;
  uint64_t sign = negative ? getSignBit(type) : 0, infinity = getInfinity(type);
  if (!magnitude)
    return sign;
  int zeros = __builtin_clzll(magnitude);
  int bias = infinity >> type.fractionBits >> 1;
  int biased = exponent + 63 - zeros + bias;
  // Subnormals keep fewer bits. Dropping over 65 changes nothing more.
  int dropped =
      std::min(63 - int(type.fractionBits) + std::max(1 - biased, 0), 65);
  __uint128_t wide = __uint128_t(magnitude) << zeros;
  __uint128_t half = __uint128_t(1) << (dropped - 1), rest = wide % (2 * half);
  uint64_t bits = (uint64_t(std::max(biased - 1, 0)) << type.fractionBits) +
                  uint64_t(wide >> dropped);
  if (in.rounding == Rounding::Nearest)
    return sign | std::min(bits + (rest + (bits & 1) > half), infinity);
  if (in.rounding == (negative ? Rounding::Down : Rounding::Up))
    return sign | std::min(bits + (rest != 0), infinity);
  return sign | std::min(bits, infinity - 1);
}

static uint64_t flush(const Type &type, uint64_t bits) {
  return bits & getInfinity(type) ? bits : bits & getSignBit(type);
}

static double read(const Instruction &in, uint64_t bits) {
  const Type &type = in.source.kind ? in.source : in.type;
  // In a conversion, .ftz applies to the f32 side only.
  bool flushes = in.flush && (!in.source.kind || type.bits == 32);
  return decodeNumber(type, flushes ? flush(type, bits) : bits);
}

static uint64_t encode(const Instruction &in, double value) {
  if (in.saturate)
    value = value > 0 ? std::min(value, 1.0) : 0;
  if (in.relu && value <= 0)
    value = 0;
  if (in.type.bits == 64)
    return toBits(value);
  if (std::isnan(value))
    return in.type.mask >> 1;
  if (std::isinf(value))
    return getInfinity(in.type) | (value < 0 ? getSignBit(in.type) : 0);
  uint64_t bits = toBits(value), one = uint64_t(1) << 52;
  int biased = bits >> 52 & 0x7ff;
  bits = roundToType(in, bits >> 63, bits % one + (biased ? one : 0),
                     std::max(biased, 1) - 1075);
  bool flushes = in.flush && (!in.source.kind || in.type.bits == 32);
  return flushes ? flush(in.type, bits) : bits;
}

/// An inexact sum gets an odd last bit, so that rounding it again to a narrower
/// type gives what rounding the exact sum would.
static double addToOdd(const Instruction &in, double a, double b) {
  double sum = a + b, partOfB = sum - a;
  double error = (a - (sum - partOfB)) + (b - partOfB);
  if (sum == 0 && in.rounding == Rounding::Down)
    return -(-a - b);
  if (!std::isfinite(sum) || error == 0 || toBits(sum) & 1)
    return sum;
  return std::nextafter(sum, error * INFINITY);
}

namespace {
enum Operation { Add, Sub, Mul, Div, Min, Max, Fma, Sqrt, Rcp, Neg, Abs };
} // namespace

/// `in.count` tells whether a NaN wins. Zeros are ordered by their signs.
template <typename T>
static T pick(const Instruction &in, T a, T b) {
  if (std::isnan(a) || std::isnan(b))
    return in.count ? T(NAN) : std::isnan(a) ? b : a;
  bool isLess = a == b ? std::signbit(a) : a < b;
  return isLess == (in.mode == Min) ? a : b;
}

static double evaluate(const Instruction &in, double a, double b, double c) {
  switch (Operation(in.mode)) {
  case Add:
    return addToOdd(in, a, b);
  case Sub:
    return addToOdd(in, a, -b);
  case Mul:
    return a * b;
  case Div:
    return a / b;
  case Min:
  case Max:
    return pick(in, a, b);
  case Fma:
    return addToOdd(in, a * b, c);
  case Sqrt:
    return std::sqrt(a);
  case Rcp:
    return 1 / a;
  case Neg:
    return -a;
  case Abs:
    return std::fabs(a);
  }
  return NAN;
}

[[gnu::noinline]] static uint64_t emulate(const Instruction &in, uint64_t a,
                                          uint64_t b, uint64_t c) {
  uint64_t result = 0;
  for (unsigned shift = 0; shift <= (in.type.isPair ? 16 : 0); shift += 16)
    result |= encode(in, evaluate(in, read(in, a >> shift),
                                  read(in, b >> shift), read(in, c >> shift)))
              << shift;
  return result;
}

template <typename T, T (*Get)(uint64_t)>
static Handler getNativeHandler(Operation operation) {
  switch (operation) {
  case Add:
    return LANEWISE(toBits(Get(a) + Get(b)));
  case Sub:
    return LANEWISE(toBits(Get(a) - Get(b)));
  case Mul:
    return LANEWISE(toBits(Get(a) * Get(b)));
  case Div:
    return LANEWISE(toBits(Get(a) / Get(b)));
  case Min:
  case Max:
    return LANEWISE(toBits(pick(in, Get(a), Get(b))));
  case Fma:
    return LANEWISE(toBits(std::fma(Get(a), Get(b), Get(c))));
  case Sqrt:
    return LANEWISE(toBits(std::sqrt(Get(a))));
  case Rcp:
    return LANEWISE(toBits(1 / Get(a)));
  case Neg:
    return LANEWISE(toBits(-Get(a)));
  case Abs:
    return LANEWISE(toBits(std::fabs(Get(a))));
  }
  return nullptr;
}

template <typename T>
static T roundToIntegral(Rounding rounding, T value) {
  return rounding == Rounding::Nearest ? std::nearbyint(value)
         : rounding == Rounding::Zero  ? std::trunc(value)
         : rounding == Rounding::Down  ? std::floor(value)
                                       : std::ceil(value);
}

static uint64_t convertToInteger(const Instruction &in, double value) {
  const Type &type = in.type;
  if (std::isnan(value))
    return type.bits == 64 || in.source.bits == 64
               ? type.extend(getSignBit(type))
               : 0;
  value = roundToIntegral(in.rounding, value);
  if (value >= double(type.mask - type.sign))
    return type.mask - type.sign;
  if (value <= -double(type.sign))
    return -type.sign;
  return value < 0 ? uint64_t(int64_t(value)) : uint64_t(value);
}

static uint64_t convertFromInteger(const Instruction &in, uint64_t value) {
  bool negative = value & in.source.sign;
  value = in.source.extend(value);
  return roundToType(in, negative, negative ? -value : value, 0);
}

static Handler decodeConversion(Statement &s, bool rounds, bool isPlain) {
  int toIntegral = s.takeOneOf({".rni", ".rzi", ".rmi", ".rpi"});
  if (toIntegral >= 0)
    s.rounding = Rounding(toIntegral);
  if (!s.hasScalars(s.type.isPair ? 3 : 2))
    return nullptr;
  if (s.type.kind != 'f')
    return toIntegral < 0 ? nullptr
                          : LANEWISE(convertToInteger(in, read(in, a)));
  if (s.source.kind != 'f') {
    if (!rounds || s.saturate || s.relu)
      return nullptr;
    if (isPlain && s.type.bits == 32 &&
        s.source.mask - s.source.sign < 1u << 31)
      return LANEWISE(toBits(float(int32_t(in.source.extend(a)))));
    return LANEWISE(convertFromInteger(in, a));
  }
  if (s.type.isPair)
    return LANEWISE(encode(in, read(in, a)) << 16 | encode(in, read(in, b)));
  if (toIntegral < 0)
    return LANEWISE(encode(in, read(in, a)));
  if (isPlain && s.type.bits == 32 && s.source.bits == 32)
    return LANEWISE(toBits(roundToIntegral(in.rounding, toFloat(a))));
  return LANEWISE(encode(in, roundToIntegral(in.rounding, read(in, a))));
}

static void comparePairs(Warp &warp, const Instruction &in, Mask mask) {
  forEachLane(mask, [&](unsigned lane) {
    uint64_t a = warp[in.operands[2]][lane], b = warp[in.operands[3]][lane];
    for (unsigned half = 0; half < 2; ++half)
      warp[in.operands[half]][lane] =
          compare(in.mode, read(in, a >> 16 * half), read(in, b >> 16 * half));
  });
}

static Handler decodeComparison(Statement &s) {
  s.flush = s.take(".ftz");
  s.mode = takeComparison(s);
  if (!s.mode || s.shape != (s.type.isPair ? "211" : "111"))
    return nullptr;
  if (s.type.isPair)
    return comparePairs;
  if (s.type.bits == 32 && !s.flush)
    return LANEWISE(compare(in.mode, toFloat(a), toFloat(b)));
  return LANEWISE(compare(in.mode, read(in, a), read(in, b)));
}

Handler cudasim::decodeFloat(Statement &s) {
  if (s.type.kind != 'f' && s.source.kind != 'f')
    return nullptr;
  if (s.opcode == "setp")
    return decodeComparison(s);
  if (s.opcode == "copysign" && s.hasScalars(3))
    return LANEWISE(b ^ ((a ^ b) & getSignBit(in.type)));
  static constexpr std::string_view names[] = {"add", "sub", "mul", "div",
                                               "min", "max", "fma", "sqrt",
                                               "rcp", "neg", "abs"};
  s.mode = std::find(names, std::end(names), s.opcode) - names;
  if (s.mode == std::size(names) && s.opcode != "cvt")
    return nullptr;

  int rounding = s.takeOneOf({".rn", ".rz", ".rm", ".rp"});
  s.rounding = Rounding(std::max(rounding, 0));
  s.flush = s.take(".ftz");
  s.saturate = s.take(".sat");
  s.relu = s.take(".relu");
  bool isPlain = rounding <= 0 && !s.flush && !s.saturate && !s.relu;
  if (s.opcode == "cvt")
    return decodeConversion(s, rounding >= 0, isPlain);

  auto operation = Operation(s.mode);
  s.count = (operation == Min || operation == Max) && s.take(".NaN");
  if (!s.hasScalars(operation < Fma ? 3 : operation == Fma ? 4 : 2))
    return nullptr;
  if (s.type.bits == 64)
    return isPlain ? getNativeHandler<double, toDouble>(operation) : nullptr;
  if (s.type.bits == 32 && isPlain)
    return getNativeHandler<float, toFloat>(operation);
  return LANEWISE(emulate(in, a, b, c));
}
