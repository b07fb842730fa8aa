//===- Gpus.cpp - The table of GPUs ---------------------------------------===//

#include "qdq/Target/Target.h"

#include <strings.h>

using namespace qdqrt;

const std::vector<GpuTarget> &qdqrt::getGpuTargets() {
  constexpr int64_t kKiB = 1024;
  static const std::vector<GpuTarget> targets = {
      // The first with `cp.async`, and with bf16 on its tensor cores.
      {"sm_80", 80, "+ptx80", 163 * kKiB},
      {"sm_86", 86, "+ptx80", 99 * kKiB},
      {"sm_87", 87, "+ptx80", 163 * kKiB},
      {"sm_89", 89, "+ptx80", 99 * kKiB, "+ptx84", /*driverVersion=*/12040},
      {"sm_90", 90, "+ptx80", 227 * kKiB, "+ptx84"},
      // CUDA 12.4 is the first whose `wgmma` mixes signed and unsigned codes.
      {"sm_90a", 90, "+ptx84", 227 * kKiB, "+ptx84", /*driverVersion=*/12040,
       /*isSpecific=*/true, /*hasWarpgroupMma=*/true,
       /*overlapsLaunches=*/true},
      {"sm_100", 100, "+ptx87", 227 * kKiB, "+ptx87"},
      {"sm_120", 120, "+ptx87", 99 * kKiB, "+ptx87"}};
  return targets;
}

std::string GpuTarget::getFileName() const {
  return std::string("cuda-") + name + ".ptx";
}

const GpuTarget *qdqrt::findGpuTarget(std::string_view name) {
  for (const GpuTarget &target : getGpuTargets())
    if (strcasecmp(target.name, std::string(name).c_str()) == 0)
      return &target;
  return nullptr;
}

const GpuTarget *qdqrt::findGpuTarget(int capability) {
  for (const GpuTarget &target : getGpuTargets())
    if (target.capability == capability && !target.isSpecific)
      return &target;
  return nullptr;
}

std::string qdqrt::listGpuTargets() {
  std::string text;
  for (const GpuTarget &target : getGpuTargets())
    if (!target.isSpecific)
      text.append(text.empty() ? "" : ", ").append(target.name);
  return text;
}
