//===- Interrupt.h - Following and stopping long work -----------*- C++ -*-===//

#ifndef QDQ_EXECUTION_INTERRUPT_H
#define QDQ_EXECUTION_INTERRUPT_H

#include "mlir/IR/Location.h"

namespace mlir::qdq {

/// Sets what the compiler asks, on the thread that called it, between its
/// steps. If that returns true, the work fails. Like a signal's handler, it
/// holds for the whole process.
void setInterruptCheck(bool (*isInterrupted)());

/// Sets what the compiler tells, in the same way, how many bytes of the weights
/// it has quantized.
void setProgressReport(void (*report)(int64_t done, int64_t total));
void reportProgress(int64_t done, int64_t total);

/// Fails with an error if the host wants the work to stop.
LogicalResult checkInterrupt(MLIRContext *context);

} // namespace mlir::qdq

#endif // QDQ_EXECUTION_INTERRUPT_H
