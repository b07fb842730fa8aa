//===- Fork.cpp - Keeps the runtime usable in a forked child --------------===//
//
// libgomp keeps workers for each thread that has led a team, and does not learn
// that a fork leaves them behind. So they are dismissed before a fork, and both
// processes start new ones when they need them. That also serves the operators
// that a call leaves to PyTorch.
//
//===----------------------------------------------------------------------===//

#include "Fork.h"

#include <fstream>
#include <sstream>
#include <string>

#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

// libgomp has it from GCC 9 on.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::weak]] int omp_pause_resource_all(int kind);

using namespace qdqrt;

std::mutex &qdqrt::getForkSafeMutex() {
  static std::mutex mutex;
  return mutex;
}

static bool isForkWithoutExec() {
  constexpr int kFieldsBeforeFlags = 6;
  constexpr unsigned kForkedWithoutExec = 0x40;
  std::string line, skipped;
  std::getline(std::ifstream("/proc/self/stat"), line, '\0');
  std::istringstream fields(line.substr(line.rfind(')') + 1));
  for (int field = 0; field < kFieldsBeforeFlags; ++field)
    fields >> skipped;
  unsigned flags = 0;
  return (fields >> flags) && (flags & kForkedWithoutExec) != 0;
}

static bool mayParentHaveOpenMP() {
  std::string maps;
  std::getline(std::ifstream("/proc/" + std::to_string(getppid()) + "/maps"),
               maps, '\0');
  return maps.empty() || maps.find("libgomp") != std::string::npos;
}

/// Whether the fork that made this process may have left workers behind. It may
/// have come before this library was loaded.
static bool wereWorkersLeft = isForkWithoutExec() && mayParentHaveOpenMP();
/// The same, for the fork that is under way.
static bool areWorkersLeft = false;

bool qdqrt::mayHaveLostWorkers() {
  // The thread that forked is the child's first.
  return wereWorkersLeft && syscall(SYS_gettid) == getpid();
}

static void prepareFork() {
  constexpr int kSoftPause = 1;
  // Dismissing workers that are lost would wait for them.
  bool areDismissed = !mayHaveLostWorkers() && omp_pause_resource_all &&
                      omp_pause_resource_all(kSoftPause) == 0;
  getForkSafeMutex().lock();
  areWorkersLeft = !areDismissed;
}

static void resumeParent() { getForkSafeMutex().unlock(); }

static void resumeChild() {
  wereWorkersLeft = areWorkersLeft;
  getForkSafeMutex().unlock();
}

[[gnu::constructor]] static void watchForks() {
  pthread_atfork(prepareFork, resumeParent, resumeChild);
}
