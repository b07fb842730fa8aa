//===- DetectCpu.cpp - The features of the CPU that this runs on ----------===//

#include "qdq/Target/Target.h"

#include <algorithm>
#include <atomic>

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

using namespace qdqrt;

#ifdef __x86_64__
Architecture qdqrt::getHostArchitecture() { return Architecture::X86; }

/// Linux saves the tile registers only for a process that has asked it to.
static bool mayUseTiles() {
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  static const bool isGranted =
      syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
  return isGranted;
}

static bool hostHas(std::string_view feature) {
  if (feature == "amx-tile")
    return __builtin_cpu_supports("amx-tile") && mayUseTiles();
  // The builtin takes only a literal.
#define QDQ_DETECT(NAME)                                                       \
  if (feature == (NAME))                                                       \
  return __builtin_cpu_supports(NAME) != 0
  QDQ_DETECT("amx-bf16");
  QDQ_DETECT("amx-int8");
  QDQ_DETECT("avx2");
  QDQ_DETECT("avx512bf16");
  QDQ_DETECT("avx512bw");
  QDQ_DETECT("avx512dq");
  QDQ_DETECT("avx512f");
  QDQ_DETECT("avx512vl");
  QDQ_DETECT("avx512vnni");
  QDQ_DETECT("avxvnni");
  QDQ_DETECT("bmi");
  QDQ_DETECT("bmi2");
  QDQ_DETECT("f16c");
  QDQ_DETECT("fma");
#undef QDQ_DETECT
  return false;
}
#elif defined(__aarch64__)
Architecture qdqrt::getHostArchitecture() { return Architecture::Arm; }

static bool hostHas(std::string_view feature) {
  return feature == "neon" ||
         (feature == "dotprod" && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) ||
         (feature == "i8mm" && (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0);
}
#else
#error "QDQ runs on x86-64 and on 64-bit Arm"
#endif

/// A bit for each row of the table.
static std::atomic<uint32_t> distrusted{0};

static uint32_t getBit(const CpuTarget &target) {
  return 1U << (&target - getCpuTargets().data());
}

bool qdqrt::isTrusted(const CpuTarget &target) {
  return (distrusted & getBit(target)) == 0;
}

void qdqrt::distrustCpuTarget(const CpuTarget &target) {
  distrusted |= getBit(target);
}

const CpuTarget &qdqrt::detectCpuTarget(const CpuTarget *cap) {
  auto isUsable = [&](const CpuTarget &target) {
    return target.architecture == getHostArchitecture() && isTrusted(target) &&
           (!cap || cap->includes(target)) &&
           std::all_of(target.features.begin(), target.features.end(), hostHas);
  };
  return *std::find_if(getCpuTargets().rbegin(), getCpuTargets().rend(),
                       isUsable);
}

bool qdqrt::detectBF16Dot() {
  // Kernels ask for every tile.
  static const bool hasIt = std::any_of(
      getCpuTargets().begin(), getCpuTargets().end(),
      [](const CpuTarget &target) { return hostHas(target.bf16DotFeature); });
  return hasIt;
}
