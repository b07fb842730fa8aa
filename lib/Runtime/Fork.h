//===- Fork.h - Keeps the runtime usable in a forked child ------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_FORK_H
#define QDQ_LIB_RUNTIME_FORK_H

#include <mutex>

namespace qdqrt {

/// No fork happens while this is locked, so a child never waits for a thread
/// that it does not have. All models share it, so hold it only for a moment.
std::mutex &getForkSafeMutex();

/// Whether OpenMP may take this thread's workers for alive, though they stayed
/// behind in a parent process.
bool mayHaveLostWorkers();

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_FORK_H
