//===- CpuQuota.h - A container's share of the CPUs -------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_CPUQUOTA_H
#define QDQ_LIB_RUNTIME_CPUQUOTA_H

#include <filesystem>

namespace qdqrt {

/// The cores that this process's control groups let it keep busy, rounded up;
/// the greatest `int` if they set no limit. `root` holds `proc` and `sys`.
int countQuotaCores(const std::filesystem::path &root);

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_CPUQUOTA_H
