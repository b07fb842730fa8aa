//===- Team.h - The threads of one call -------------------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_TEAM_H
#define QDQ_LIB_RUNTIME_TEAM_H

#include <atomic>
#include <cstdint>
#include <exception>

namespace qdqrt {

/// Keeps OpenMP's threads from one job to the next, since a parallel region for
/// each would cost as much as a small kernel. They gather for the first job.
///
/// A thread that comes late misses the job, and is not waited for. So the
/// caller has to be able to do all of a job alone.
class Team {
public:
  static constexpr int kMaxThreads = 1024;
  using Job = void (*)(void *data, const int64_t *words, int thread);

  static int countCores();

  explicit Team(int numThreads) : numThreads(numThreads) {}
  Team(const Team &) = delete;
  Team &operator=(const Team &) = delete;
  ~Team() { disband(); }

  /// Runs `job` as thread 0, and on the others. Throws what any of them threw.
  /// `words` are what changes from job to job, and a helper prefetches them.
  void run(Job job, void *data, const int64_t *words = nullptr);
  /// Gives the threads back to OpenMP, until the next job.
  void disband();
  /// For a thread that waits within a job: whether another has thrown, and a
  /// moment's rest.
  bool isFailing() const { return hasFailed; }
  void pause() const;

private:
  enum Role : uint8_t { Leader, Helper };

  void gather();
  void help();
  void attempt(int thread);
  /// Returns the first state that `isReady` accepts.
  template <typename Predicate>
  uint32_t waitUntil(Role role, Predicate isReady);
  void wake(Role role);

  // What the threads pass back and forth is one cache line.
  alignas(64) std::atomic<uint32_t> state{0};
  std::atomic<int> numSleeping[2] = {0, 0};
  Job job = nullptr;
  void *data = nullptr;
  std::atomic<const int64_t *> words{nullptr};
  std::atomic<bool> hasFailed{false};
  std::exception_ptr failure;
  int numThreads;
  bool isGathered = false, isNested = false;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_TEAM_H
