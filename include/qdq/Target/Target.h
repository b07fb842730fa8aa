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

enum class Architecture : uint8_t { X86, Arm };

/// The instruction that adds products of bytes to each lane of 32 bits,
/// exactly.
enum class ByteDot : uint8_t {
  /// Two products, of bytes that were widened to 16 bits.
  Widened,
  /// Two or four products of unsigned bytes.
  UnsignedPairs,
  UnsignedQuads,
  /// Four products of an unsigned and a signed byte.
  Quads,
};

/// A faster way for a weight, which can be prepared when the model loads.
enum class WeightDot : uint8_t {
  None,
  /// Products are added in 16 bits first, and what would not fit is set apart.
  ShortSums,
  /// An instruction multiplies 2x8 bytes by 8x2.
  Blocks,
  /// An instruction multiplies 16x64 bytes by 64x16, or as many bytes of bf16.
  Tiles,
};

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
  /// `weightDot`, if that suits an int8 weight with rows of `sizeK`.
  WeightDot chooseWeightDot(int64_t sizeK) const;

  const char *name;
  const char *description;
  Architecture architecture;
  /// LLVM's scheduling model.
  const char *tuning;
  std::vector<std::string_view> features;

  /// The 32-bit lanes of a vector register.
  int64_t vectorLanes;
  ByteDot byteDot;
  /// The feature for a dot product of bf16 pairs. A CPU of the family may lack
  /// it, so code asks at run time. If empty, bf16 is widened to f32.
  std::string_view bf16DotFeature;

  /// The accumulators that stay in registers. Weights are packed in
  /// micro-panels of `tileN` columns.
  int64_t tileM, tileN;

  WeightDot weightDot = WeightDot::None;
  /// The accumulators for that.
  int64_t weightTileM = 0, weightTileN = 0;
  /// Whether it only adds dot products to another target, and those have not
  /// run on hardware. Its library then checks them when it loads.
  bool checksItself = false;
};

/// For each architecture, from the least to the most preferred.
const std::vector<CpuTarget> &getCpuTargets();
/// The one that runs on every CPU of its architecture.
const CpuTarget &getPortableCpuTarget(Architecture architecture);
/// The one that nearly all hosts run.
const CpuTarget &getCommonCpuTarget();
/// Accepts any letter case. Null for an unknown name.
const CpuTarget *findCpuTarget(std::string_view name);
/// As in `a, b or c`.
std::string listCpuTargets();

/// As `uname -m` gives it.
const char *getName(Architecture architecture);
Architecture getHostArchitecture();

/// The most preferred target that this CPU runs, of those that need no feature
/// beyond `cap`, if that is not null.
const CpuTarget &detectCpuTarget(const CpuTarget *cap);
/// Makes that pass over `target` from now on. It must not be the portable one.
void distrustCpuTarget(const CpuTarget &target);
bool isTrusted(const CpuTarget &target);
/// Whether this CPU has the `bf16DotFeature` of a target.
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
