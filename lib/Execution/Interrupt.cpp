//===- Interrupt.cpp - Following and stopping long work -------------------===//

#include "qdq/Execution/Interrupt.h"

#include "mlir/IR/Diagnostics.h"

#include <atomic>

using namespace mlir;

static std::atomic<bool (*)()> interruptCheck = nullptr;

static std::atomic<void (*)(int64_t, int64_t)> progressReport = nullptr;

void qdq::setProgressReport(void (*report)(int64_t, int64_t)) {
  progressReport = report;
}

void qdq::reportProgress(int64_t done, int64_t total) {
  if (void (*report)(int64_t, int64_t) = progressReport)
    report(done, total);
}

void qdq::setInterruptCheck(bool (*isInterrupted)()) {
  interruptCheck = isInterrupted;
}

LogicalResult qdq::checkInterrupt(MLIRContext *context) {
  bool (*isInterrupted)() = interruptCheck;
  if (isInterrupted && isInterrupted())
    return emitError(UnknownLoc::get(context), "interrupted");
  return success();
}
