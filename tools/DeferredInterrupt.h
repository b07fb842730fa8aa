//===- DeferredInterrupt.h - Ctrl-C waits for a write -----------*- C++ -*-===//

#ifndef QDQ_TOOLS_DEFERREDINTERRUPT_H
#define QDQ_TOOLS_DEFERREDINTERRUPT_H

#include <csignal>

/// While one lives, a signal to stop is held back, so that a tool leaves no
/// draft behind, and no file without its partner.
class DeferredInterrupt {
public:
  DeferredInterrupt()
      : onInterrupt(std::signal(SIGINT, record)),
        onTerminate(std::signal(SIGTERM, record)) {}
  DeferredInterrupt(const DeferredInterrupt &) = delete;
  DeferredInterrupt &operator=(const DeferredInterrupt &) = delete;
  ~DeferredInterrupt() {
    std::signal(SIGINT, onInterrupt);
    std::signal(SIGTERM, onTerminate);
    if (pending != 0)
      std::raise(pending);
  }

private:
  static void record(int number) { pending = number; }

  static inline volatile std::sig_atomic_t pending = 0;
  sighandler_t onInterrupt, onTerminate;
};

#endif // QDQ_TOOLS_DEFERREDINTERRUPT_H
