//===- peaks.cpp - The most that this machine multiplies and reads --------===//
//
// Each function does one thread's work. The compiler is given the instruction
// set to measure: AVX-512 VNNI, or else AVX2.
//
//===----------------------------------------------------------------------===//

#include <cstdint>

#ifdef __AVX512VNNI__
using Vector = int32_t __attribute__((vector_size(64)));
static constexpr int64_t kProductsPerStep = 64;

static void step(Vector &sums, Vector a, Vector b) {
  asm volatile("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
}
#else
using Vector = int32_t __attribute__((vector_size(32)));
static constexpr int64_t kProductsPerStep = 16;

static void step(Vector &sums, Vector a, Vector b) {
  Vector pairs;
  asm volatile("vpmaddwd %2, %1, %0" : "=x"(pairs) : "x"(a), "x"(b));
  asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(pairs));
}
#endif

/// Multiplies and adds in registers alone, and returns how many operations.
extern "C" int64_t multiply(int64_t count) {
  // More than the instruction's latency times the number that start at once.
  constexpr int64_t kChains = 12;
  Vector sums[kChains] = {};
  Vector a = Vector{} + 0x1d4b7329, b = Vector{} + 0x63a517c9;
  for (int64_t i = 0; i < count; ++i) {
#pragma unroll
    for (Vector &each : sums)
      step(each, a, b);
  }
  return 2 * kProductsPerStep * kChains * count;
}

/// Reads aligned memory as `numStreams` parts side by side.
extern "C" int32_t readAll(const Vector *data, int64_t numBytes,
                           int64_t numStreams) {
  constexpr int64_t kRun = 256 / sizeof(Vector);
  int64_t length = numBytes / numStreams / sizeof(Vector);
  Vector sums = {};
  for (int64_t start = 0; start < length; start += kRun)
    for (int64_t stream = 0; stream < numStreams; ++stream)
      for (int64_t i = 0; i < kRun; ++i)
        sums += data[stream * length + start + i];
  return __builtin_reduce_add(sums);
}
