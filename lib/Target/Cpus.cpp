//===- Cpus.cpp - The table of CPUs ---------------------------------------===//

#include "qdq/Target/Target.h"

#include <algorithm>

#include <strings.h>

using namespace qdqrt;

using Features = std::vector<std::string_view>;

static Features extend(Features base, const Features &more) {
  base.insert(base.end(), more.begin(), more.end());
  return base;
}

static std::vector<CpuTarget> makeCpuTargets() {
  constexpr auto kX86 = Architecture::X86, kArm = Architecture::Arm;
  Features avx2 = {"avx2", "fma", "f16c", "bmi", "bmi2"};
  Features avxvnni = extend(avx2, {"avxvnni"});
  Features avx512 = extend(
      avx2, {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni"});
  Features amx = extend(
      avx512, {"avxvnni", "avx512bf16", "amx-tile", "amx-int8", "amx-bf16"});
  Features neon = {"neon"}, dotprod = extend(neon, {"dotprod"});
  Features i8mm = extend(dotprod, {"i8mm"});
  // Intel's own scheduling models would halve the vectors of 512 bits.
  // clang-format off
  return {
    // Name, description, architecture, tuning, features,
    //   lanes, dot product of bytes, of bf16, tile; the same for weights.
    {"generic", "any x86-64 CPU", kX86, "generic", {},
       4, ByteDot::Widened, "", 2, 16},
    {"avx2", "AVX2 with FMA", kX86, "generic", avx2,
       8, ByteDot::Widened, "", 6, 16, WeightDot::ShortSums, 4, 16},
    {"avxvnni", "AVX2 with VNNI", kX86, "generic", avxvnni,
       8, ByteDot::Quads, "", 6, 16, WeightDot::None, 0, 0, true},
    {"avx512vnni", "AVX-512 with VNNI", kX86, "znver4", avx512,
       16, ByteDot::Quads, "avx512bf16", 6, 64},
    {"amx", "AVX-512 with AMX", kX86, "znver4", amx,
       16, ByteDot::Quads, "avx512bf16", 6, 64, WeightDot::Tiles, 32, 32, true},
    {"neon", "any 64-bit Arm CPU", kArm, "cortex-a72", neon,
       4, ByteDot::UnsignedPairs, "", 2, 32},
    {"dotprod", "NEON with dot products", kArm, "neoverse-n1", dotprod,
       4, ByteDot::UnsignedQuads, "", 4, 16},
    {"i8mm", "NEON with matrix products", kArm, "neoverse-v2", i8mm,
       4, ByteDot::Quads, "", 4, 16, WeightDot::Blocks, 12, 8}};
  // clang-format on
}

const std::vector<CpuTarget> &qdqrt::getCpuTargets() {
  static const std::vector<CpuTarget> targets = makeCpuTargets();
  return targets;
}

const CpuTarget &qdqrt::getPortableCpuTarget(Architecture architecture) {
  return *std::find_if(
      getCpuTargets().begin(), getCpuTargets().end(),
      [&](const CpuTarget &each) { return each.architecture == architecture; });
}

const char *qdqrt::getName(Architecture architecture) {
  return architecture == Architecture::X86 ? "x86_64" : "aarch64";
}

WeightDot CpuTarget::chooseWeightDot(int64_t sizeK) const {
  // Setting apart costs about as much for each result as 64 products do, and a
  // position along K is kept in 16 bits.
  if (weightDot == WeightDot::ShortSums && (sizeK < 128 || sizeK > 1 << 16))
    return WeightDot::None;
  if (weightDot == WeightDot::Tiles && sizeK % 64 != 0)
    return WeightDot::None;
  return weightDot;
}

bool CpuTarget::has(std::string_view feature) const {
  return std::find(features.begin(), features.end(), feature) != features.end();
}

bool CpuTarget::includes(const CpuTarget &other) const {
  return architecture == other.architecture &&
         std::all_of(other.features.begin(), other.features.end(),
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

const CpuTarget &qdqrt::getCommonCpuTarget() {
  bool isX86 = getHostArchitecture() == Architecture::X86;
  return *findCpuTarget(isX86 ? "avx2" : "dotprod");
}

std::string qdqrt::listCpuTargets() {
  std::string text;
  for (const CpuTarget &target : getCpuTargets()) {
    if (!text.empty())
      text += &target == &getCpuTargets().back() ? " or " : ", ";
    text += target.name;
  }
  return text;
}
