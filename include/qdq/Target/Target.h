//===- Target.h - The processors that QDQ generates code for ----*- C++ -*-===//
//
// Plain data, which the compiler and the runtime share. Code elsewhere asks a
// target for its properties, and names none.
//
//===----------------------------------------------------------------------===//

#ifndef QDQ_TARGET_TARGET_H
#define QDQ_TARGET_TARGET_H

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace qdqrt {

/// A family of CPUs, which has a library of its own in each artifact.
struct CpuTarget {
  /// `feature` is one of LLVM's, without its sign.
  bool has(std::string_view feature) const;
  /// Whether its CPUs run the code for `other`.
  bool includes(const CpuTarget &other) const;
  /// As LLVM takes them: `+a,+b`.
  std::string joinFeatures() const;
  /// The file in an artifact that holds its code.
  std::string getLibraryName() const;

  const char *name;
  const char *description;
  /// For LLVM: the baseline that `features` add to, and the scheduling model.
  const char *triple, *baseline, *tuning;
  std::vector<std::string_view> features;

  /// The 32-bit lanes of a vector register.
  int64_t vectorLanes;
  /// The elements along K that the exact integer dot product adds to each lane:
  /// 4 bytes, or 2 that are widened to 16 bits.
  int64_t integerDotLength;
  /// The feature for a dot product of bf16 pairs. A CPU of the family may lack
  /// it, so code asks at run time. If empty, bf16 is widened to f32.
  std::string_view bf16DotFeature;

  /// The accumulators that stay in registers. Weights are packed in
  /// micro-panels of `tileN` columns.
  int64_t tileM, tileN;
  /// How much of the second-level cache a block of packed rows may take.
  int64_t blockBytes;
};

/// From the least to the most preferred. The first runs on every host.
const std::vector<CpuTarget> &getCpuTargets();
/// The one that nearly all hosts run.
const CpuTarget &getCommonCpuTarget();
/// Accepts any letter case. Null for an unknown name.
const CpuTarget *findCpuTarget(std::string_view name);
/// As in `a, b or c`.
std::string listCpuTargets();

/// The most preferred target that this CPU runs, of those that need no feature
/// beyond `cap`, if that is not null.
const CpuTarget &detectCpuTarget(const CpuTarget *cap);
/// Whether this CPU has the `bf16DotFeature` of the best target that it runs.
bool detectBF16Dot();

/// A generation of NVIDIA's GPUs, which has a file of PTX in an artifact.
struct GpuTarget {
  /// The file in an artifact that holds its code.
  std::string getFileName() const;

  const char *name;
  /// The compute capability, as 10 times the major number plus the minor one.
  int capability;
  /// The oldest PTX that has what the kernels use, for the sake of old drivers.
  const char *ptxFeature;
  /// The most dynamic shared memory of a block.
  int64_t sharedBytes;
  /// The oldest PTX for FP8 on its tensor cores; null if they have none.
  const char *float8PtxFeature = nullptr;
  /// The least CUDA driver, as that numbers itself, that loads its code where
  /// this only adds variants to an older target's.
  int driverVersion = 0;

  /// Whether its code runs on this capability alone, and not on later ones.
  /// Such a target only adds faster variants to a portable one.
  bool isSpecific = false;
  bool hasWarpgroupMma = false;
  /// Whether its kernels use programmatic dependent launch.
  bool overlapsLaunches = false;
};

/// By capability. The first is the default.
const std::vector<GpuTarget> &getGpuTargets();
/// Accepts any letter case. Null for an unknown name.
const GpuTarget *findGpuTarget(std::string_view name);
/// The portable target of that capability, or null.
const GpuTarget *findGpuTarget(int capability);
/// The portable ones, as in `a, b, c`.
std::string listGpuTargets();

} // namespace qdqrt

#endif // QDQ_TARGET_TARGET_H
