//===- Sampling.h - The choice of a token on the host -----------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_SAMPLING_H
#define QDQ_LIB_RUNTIME_SAMPLING_H

#include "qdq/Runtime/Generation.h"

namespace qdqrt {

/// The first of the greatest, or the first NaN, as in PyTorch.
int64_t findGreatest(const float *values, int64_t count);

/// The token at which the probabilities reach `share`, from 0 to 1. Unless the
/// greatest logit is finite, it is that of `findGreatest`.
int64_t drawToken(const float *logits, int64_t count, const Sampling &sampling,
                  double share);

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_SAMPLING_H
