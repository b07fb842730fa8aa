//===- Tasks.cpp - How threads share the tasks of a kernel ----------------===//

#include "Tasks.h"
#include "qdq/Runtime/Error.h"

#include <algorithm>
#include <utility>

using namespace qdqrt;

/// A thread takes this part of what is left of a share at once, since each
/// atomic waits for the stores of the task before.
static constexpr int64_t kTakingsOfRest = 8;

void TaskBoard::clear() {
  for (Share &share : shares)
    for (std::atomic<int64_t> &count : share.numTaken)
      count.store(0, std::memory_order_relaxed);
  shares[0].numDone.store(0, std::memory_order_relaxed);
}

/// Each thread starts on its own run of tasks, so that it meets the same rows
/// in kernel after kernel, and then helps the others.
int64_t TaskCursor::take(int64_t count) {
  if (!board)
    return next < count ? next++ : count;
  if (next < takenEnd)
    return next++;
  for (; sharesFinished < numThreads; ++sharesFinished) {
    bool isUntouched = !taken && sharesFinished == 0;
    if (!taken) {
      int owner = (thread + sharesFinished) % numThreads;
      taken = &board->shares[owner].numTaken.at(phase);
      shareBegin = count * owner / numThreads;
      shareEnd = count * (owner + 1) / numThreads;
    }
    // Reading leaves the line to all the threads that look for work at the end.
    int64_t task = shareBegin;
    if (!isUntouched)
      task += taken->load(std::memory_order_relaxed);
    int64_t wanted = (shareEnd - task) / kTakingsOfRest + 1;
    if (task < shareEnd)
      task = shareBegin + taken->fetch_add(wanted, std::memory_order_relaxed);
    if (task < shareEnd) {
      next = task + 1;
      takenEnd = std::min(task + wanted, shareEnd);
      numOwn += takenEnd - task;
      return task;
    }
    taken = nullptr;
  }
  return count;
}

void TaskCursor::finishPhase(int64_t count, const Team &team) {
  ++phase;
  next = takenEnd = sharesFinished = 0;
  if (!board)
    return;
  numBefore += count;
  std::atomic<int64_t> &numDone = board->shares[0].numDone;
  if (numOwn > 0)
    numDone.fetch_add(std::exchange(numOwn, 0), std::memory_order_release);
  while (numDone.load(std::memory_order_acquire) < numBefore) {
    if (team.isFailing())
      fail("another thread failed");
    team.pause();
  }
}
