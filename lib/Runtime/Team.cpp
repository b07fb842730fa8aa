//===- Team.cpp - The threads of one call ---------------------------------===//

#include "Team.h"
#include "Fork.h"

#include <chrono>
#include <climits>
#include <cstdlib>
#include <utility>

#include <linux/futex.h>
#include <sched.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

// Threads come from libgomp, which PyTorch loads too: inside PyTorch there is
// then one pool, not two that starve each other. Its stable entry points are
// called directly, because clang has no `-fopenmp` for libgomp.
// NOLINTBEGIN(readability-identifier-naming)
extern "C" void GOMP_parallel_start(void (*function)(void *), void *data,
                                    unsigned numThreads);
extern "C" void GOMP_parallel_end();
extern "C" int omp_get_thread_num();
extern "C" int omp_get_num_procs();
// NOLINTEND(readability-identifier-naming)

using namespace qdqrt;
using namespace std::chrono_literals;

// From the lowest bit, the state has: two flags, the number of helpers that are
// at work, and the number of the job.
static constexpr uint32_t kIsOpen = 1;
static constexpr uint32_t kIsDisbanding = 2;
static constexpr uint32_t kOneHelper = 4;
static constexpr uint32_t kOneJob = kOneHelper * Team::kMaxThreads;

static constexpr ptrdiff_t kPrefetchedLines = 4, kWordsOfLine = 8;

static uint32_t getJobNumber(uint32_t state) { return state / kOneJob; }
static bool hasHelpers(uint32_t state) { return state % kOneJob >= kOneHelper; }

int Team::countCores() {
  static const int count = omp_get_num_procs();
  return count;
}

static bool isPassive() {
  static const bool passive = [] {
    const char *policy = std::getenv("OMP_WAIT_POLICY");
    return policy && strcasecmp(policy, "passive") == 0;
  }();
  return passive;
}

/// Tells the core that this is a spin loop. Arm's `yield` takes no time at all.
static void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

void Team::pause() const {
  if (isPassive() || numThreads > countCores())
    sched_yield();
  else
    relax();
}

/// Spins, then offers the core to others, and then sleeps.
template <typename Predicate>
uint32_t Team::waitUntil(Role role, Predicate isReady) {
  constexpr int kSpinsPerLook = 32;
  std::chrono::steady_clock::time_point start;
  while (true) {
    for (int spin = 0; spin < kSpinsPerLook; ++spin) {
      if (uint32_t seen = state.load(std::memory_order_acquire); isReady(seen))
        return seen;
      relax();
    }
    auto now = std::chrono::steady_clock::now();
    if (start == decltype(start)())
      start = now;
    if (isPassive() || numThreads > countCores() || now - start > 2ms)
      break;
    if (now - start > 50us)
      sched_yield();
  }

  ++numSleeping[role];
  uint32_t seen = 0;
  while (!isReady(seen = state.load()))
    syscall(SYS_futex, &state, FUTEX_WAIT_BITSET_PRIVATE, seen, nullptr,
            nullptr, 1 << role);
  --numSleeping[role];
  return seen;
}

void Team::wake(Role role) {
  if (numSleeping[role] > 0)
    syscall(SYS_futex, &state, FUTEX_WAKE_BITSET_PRIVATE, INT_MAX, nullptr,
            nullptr, 1 << role);
}

void Team::attempt(int thread) {
  try {
    job(data, words.load(std::memory_order_relaxed), thread);
  } catch (...) {
    if (!hasFailed.exchange(true))
      failure = std::current_exception();
  }
}

void Team::help() {
  int thread = omp_get_thread_num();
  for (uint32_t lastJob = 0;;) {
    uint32_t seen = waitUntil(Helper, [&](uint32_t now) {
      return (now & kIsDisbanding) ||
             ((now & kIsOpen) && getJobNumber(now) != lastJob);
    });
    if (seen & kIsDisbanding)
      return;
    if (const int64_t *first = words.load(std::memory_order_relaxed))
      for (int line = 0; line < kPrefetchedLines; ++line)
        __builtin_prefetch(first + line * kWordsOfLine);
    // Unlike a compare-and-swap, this needs one try however many threads come.
    seen = state.fetch_add(kOneHelper);
    if (seen & kIsOpen) {
      lastJob = getJobNumber(seen);
      attempt(thread);
    }
    if (!hasHelpers(state.fetch_sub(kOneHelper) - kOneHelper))
      wake(Leader);
  }
}

void Team::gather() {
  // A team inside another gets new threads, and not those that libgomp keeps.
  isNested = mayHaveLostWorkers();
  if (isNested)
    GOMP_parallel_start([](void *) {}, nullptr, 1);
  GOMP_parallel_start([](void *team) { static_cast<Team *>(team)->help(); },
                      this, numThreads);
}

void Team::run(Job newJob, void *newData, const int64_t *newWords) {
  job = newJob;
  data = newData;
  words.store(newWords, std::memory_order_relaxed);
  state += kOneJob + kIsOpen;
  if (std::exchange(isGathered, true))
    wake(Helper);
  else
    gather();
  attempt(0);
  if (hasHelpers(state.fetch_sub(kIsOpen)))
    waitUntil(Leader, [](uint32_t now) { return !hasHelpers(now); });
  if (hasFailed) {
    hasFailed = false;
    std::rethrow_exception(failure);
  }
}

void Team::disband() {
  if (!std::exchange(isGathered, false))
    return;
  state |= kIsDisbanding;
  wake(Helper);
  GOMP_parallel_end();
  if (isNested)
    GOMP_parallel_end();
  state = 0;
}
