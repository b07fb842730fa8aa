//===- Profile.h - The time that each kernel takes --------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_PROFILE_H
#define QDQ_RUNTIME_PROFILE_H

#include "qdq/Runtime/ABI.h"

#include <chrono>
#include <map>
#include <string>

namespace qdqrt {

struct KernelDescription {
  std::string name;
  /// The modules of the source model that launch it; `*` is any layer number.
  std::string modules;
};

struct KernelCost {
  int64_t numLaunches = 0, numTasks = 0;
  /// The sizes of all operands and results.
  int64_t numBytes = 0;
  std::chrono::duration<double> time{};
};

/// Sums over the calls that were given it, which must not overlap.
using Profile = std::map<Kernel, KernelCost>;

} // namespace qdqrt

#endif // QDQ_RUNTIME_PROFILE_H
