//===- DetectCpu.cpp - The features of the CPU that this runs on ----------===//

#include "qdq/Target/Target.h"

#include <algorithm>

using namespace qdqrt;

static bool hostHas(std::string_view feature) {
  // The builtin takes only a literal.
#define QDQ_DETECT(NAME)                                                       \
  if (feature == (NAME))                                                       \
  return __builtin_cpu_supports(NAME) != 0
  QDQ_DETECT("avx2");
  QDQ_DETECT("avx512bf16");
  QDQ_DETECT("avx512bw");
  QDQ_DETECT("avx512dq");
  QDQ_DETECT("avx512f");
  QDQ_DETECT("avx512vl");
  QDQ_DETECT("avx512vnni");
  QDQ_DETECT("bmi");
  QDQ_DETECT("bmi2");
  QDQ_DETECT("f16c");
  QDQ_DETECT("fma");
#undef QDQ_DETECT
  return false;
}

const CpuTarget &qdqrt::detectCpuTarget(const CpuTarget *cap) {
  auto isUsable = [&](const CpuTarget &target) {
    return (!cap || cap->includes(target)) &&
           std::all_of(target.features.begin(), target.features.end(), hostHas);
  };
  return *std::find_if(getCpuTargets().rbegin(), getCpuTargets().rend(),
                       isUsable);
}

bool qdqrt::detectBF16Dot() {
  // Kernels ask for every tile.
  static const bool hasIt = hostHas(detectCpuTarget(nullptr).bf16DotFeature);
  return hasIt;
}
