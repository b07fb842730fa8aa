//===- Interrupt.cpp - Stopping long work ---------------------------------===//

#include "qdq/Execution/Interrupt.h"

#include "mlir/IR/Diagnostics.h"

#include <atomic>

using namespace mlir;

static std::atomic<bool (*)()> interruptCheck = nullptr;

void qdq::setInterruptCheck(bool (*isInterrupted)()) {
  interruptCheck = isInterrupted;
}

LogicalResult qdq::checkInterrupt(MLIRContext *context) {
  bool (*isInterrupted)() = interruptCheck;
  if (isInterrupted && isInterrupted())
    return emitError(UnknownLoc::get(context), "interrupted");
  return success();
}
