//===- CpuQuota.cpp - A container's share of the CPUs ---------------------===//

#include "CpuQuota.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <string>

namespace fs = std::filesystem;

/// No limit is `max` in version 2 of control groups, and -1 in version 1.
static int readQuota(const fs::path &group) {
  int64_t quota = 0, period = 0;
  if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0)
    return INT_MAX;
  return static_cast<int>(std::min<int64_t>((quota - 1) / period + 1, INT_MAX));
}

int qdqrt::countQuotaCores(const fs::path &root) {
  int count = INT_MAX;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(groups, number, ':') &&
       std::getline(groups, controllers, ':') && std::getline(groups, path);) {
    if (!controllers.empty() &&
        ("," + controllers + ",").find(",cpu,") == std::string::npos)
      continue;
    // Each group above counts too. A container may see its own at the top.
    fs::path group = root / "sys/fs/cgroup" / controllers;
    count = std::min(count, readQuota(group));
    for (const fs::path &part : fs::path(path).relative_path())
      count = std::min(count, readQuota(group /= part));
  }
  return count;
}
