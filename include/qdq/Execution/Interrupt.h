//===- Interrupt.h - Stopping long work -------------------------*- C++ -*-===//

#ifndef QDQ_EXECUTION_INTERRUPT_H
#define QDQ_EXECUTION_INTERRUPT_H

#include "mlir/IR/Location.h"

namespace mlir::qdq {

/// Sets what the compiler asks, on the thread that called it, between its
/// steps. If that returns true, the work fails. Like a signal's handler, it
/// holds for the whole process.
void setInterruptCheck(bool (*isInterrupted)());

/// Fails with an error if the host wants the work to stop.
LogicalResult checkInterrupt(MLIRContext *context);

} // namespace mlir::qdq

#endif // QDQ_EXECUTION_INTERRUPT_H
