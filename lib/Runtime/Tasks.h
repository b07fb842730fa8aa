//===- Tasks.h - How threads share the tasks of a kernel --------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_TASKS_H
#define QDQ_LIB_RUNTIME_TASKS_H

#include "Team.h"
#include "qdq/Runtime/ABI.h"

#include <array>
#include <vector>

namespace qdqrt {

/// What is left of each thread's share of the tasks, in each phase of a kernel.
class TaskBoard {
public:
  int countThreads() const { return static_cast<int>(shares.size()); }
  void setThreads(int count) { shares = std::vector<Share>(count); }
  /// Before each kernel.
  void clear();

private:
  friend class TaskCursor;

  /// Each on its own cache line, since threads write them all the time.
  struct alignas(64) Share {
    std::array<std::atomic<int64_t>, kMostPhases> numTaken{};
    /// Only the first share's counts. It has the phases that are waited for.
    std::atomic<int64_t> numDone{0};
  };
  std::vector<Share> shares;
};

/// One thread's way through the tasks of one kernel.
class TaskCursor {
public:
  /// For a thread that runs the kernel alone.
  TaskCursor() = default;
  TaskCursor(TaskBoard &board, int thread)
      : thread(thread), numThreads(board.countThreads()), board(&board) {}

  /// A task that no thread took yet, or else `count`.
  int64_t take(int64_t count);
  /// Waits for the `count` tasks of this phase, of which `take` has none left.
  /// Since it counts tasks and not threads, one that comes late holds up none.
  void finishPhase(int64_t count, const Team &team);

  int thread = 0, numThreads = 1;

private:
  TaskBoard *board = nullptr;
  int phase = 0;
  /// Of all threads in the phases before, and of this thread in this one.
  int64_t numBefore = 0, numOwn = 0;
  /// How many threads' shares this one found used up.
  int sharesFinished = 0;
  /// The share that it takes from, if it has begun one.
  std::atomic<int64_t> *taken = nullptr;
  int64_t shareBegin = 0, shareEnd = 0;
  /// The tasks that it has taken, and not yet begun.
  int64_t next = 0, takenEnd = 0;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_TASKS_H
