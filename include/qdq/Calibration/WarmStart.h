//===- WarmStart.h - What training starts from ------------------*- C++ -*-===//

#ifndef QDQ_CALIBRATION_WARMSTART_H
#define QDQ_CALIBRATION_WARMSTART_H

#include "qdq/Calibration/Probe.h"
#include "qdq/Program/Program.h"

namespace mlir::qdq {

class Batches;

using TakeFloats = function_ref<void(StringRef name, Floats values)>;

/// Reads what calibration chose for each call that training has named. For an
/// operand, `take` gets `CALL/NUMBER/` and one of:
///
/// - `range`: the two ends of a calibrated range.
/// - `rounded`, `scale`, `zero_point`: a weight and its parameters.
/// - `correction`: what the call's result gets for that weight's rounding, in a
///   shape that broadcasts to it.
LogicalResult readWarmStart(const Program &program, const Batches &batches,
                            const qdqrt::RunOptions &options, TakeFloats take);

} // namespace mlir::qdq

#endif // QDQ_CALIBRATION_WARMSTART_H
