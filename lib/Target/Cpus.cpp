//===- Cpus.cpp - The table of CPUs ---------------------------------------===//

#include "qdq/Target/Target.h"

#include <algorithm>

#include <strings.h>

using namespace qdqrt;

const std::vector<CpuTarget> &qdqrt::getCpuTargets() {
  static constexpr char kX86[] = "x86_64-unknown-linux-gnu";
  constexpr int64_t kKiB = 1024;
  // Without VNNI the only dot product of bytes saturates, so they are widened.
  static const std::vector<CpuTarget> targets = {
      {"generic",
       "any x86-64 CPU",
       kX86,
       "x86-64",
       "generic",
       {},
       /*vectorLanes=*/4,
       /*integerDotLength=*/2,
       /*bf16DotFeature=*/"",
       /*tileM=*/2,
       /*tileN=*/16,
       /*blockBytes=*/256 * kKiB},
      {"avx2",
       "AVX2 with FMA",
       kX86,
       "x86-64",
       "generic",
       {"avx2", "fma", "f16c", "bmi", "bmi2"},
       /*vectorLanes=*/8,
       /*integerDotLength=*/2,
       /*bf16DotFeature=*/"",
       /*tileM=*/6,
       /*tileN=*/16,
       /*blockBytes=*/256 * kKiB},
      {"avx512vnni",
       "AVX-512 with VNNI",
       kX86,
       "x86-64",
       "znver4",
       {"avx2", "fma", "f16c", "bmi", "bmi2", "avx512f", "avx512bw", "avx512dq",
        "avx512vl", "avx512vnni"},
       /*vectorLanes=*/16,
       /*integerDotLength=*/4,
       /*bf16DotFeature=*/"avx512bf16",
       /*tileM=*/6,
       /*tileN=*/64,
       /*blockBytes=*/256 * kKiB}};
  return targets;
}

bool CpuTarget::has(std::string_view feature) const {
  return std::find(features.begin(), features.end(), feature) != features.end();
}

bool CpuTarget::includes(const CpuTarget &other) const {
  return std::all_of(other.features.begin(), other.features.end(),
                     [&](std::string_view feature) { return has(feature); });
}

std::string CpuTarget::joinFeatures() const {
  std::string text;
  for (std::string_view feature : features)
    text.append(text.empty() ? "+" : ",+").append(feature);
  return text;
}

std::string CpuTarget::getLibraryName() const {
  return std::string("cpu-") + name + ".so";
}

const CpuTarget *qdqrt::findCpuTarget(std::string_view name) {
  for (const CpuTarget &target : getCpuTargets())
    if (strcasecmp(target.name, std::string(name).c_str()) == 0)
      return &target;
  return nullptr;
}

const CpuTarget &qdqrt::getCommonCpuTarget() { return *findCpuTarget("avx2"); }

std::string qdqrt::listCpuTargets() {
  std::string text;
  for (const CpuTarget &target : getCpuTargets()) {
    if (!text.empty())
      text += &target == &getCpuTargets().back() ? " or " : ", ";
    text += target.name;
  }
  return text;
}
