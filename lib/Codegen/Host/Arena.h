//===- Arena.h - Slots for the intermediates of a call ----------*- C++ -*-===//

#ifndef QDQ_LIB_CODEGEN_HOST_ARENA_H
#define QDQ_LIB_CODEGEN_HOST_ARENA_H

#include "Convention.h"

namespace mlir::qdq::host {

/// A result of an op in a function, and the last op there that needs it.
struct Lifetime {
  Value tensor;
  Operation *lastReader;
};

/// Returns a buffer for each tensor, in one arena on `gpu`. Tensors that are
/// never alive together may share one. They come in the order of their ops.
SmallVector<Value> planArena(ImplicitLocOpBuilder &b, Convention &convention,
                             DeviceAttr gpu, ArrayRef<Lifetime> lifetimes);

} // namespace mlir::qdq::host

#endif // QDQ_LIB_CODEGEN_HOST_ARENA_H
