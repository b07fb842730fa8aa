//===- TargetOptions.h - Targets that options name --------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_TRANSFORMS_TARGETOPTIONS_H
#define QDQ_CODEGEN_TRANSFORMS_TARGETOPTIONS_H

#include "qdq/Target/GpuTiles.h"
#include "qdq/Target/Target.h"

#include "mlir/IR/Location.h"

namespace mlir::qdq {

/// Null after an error at `loc` that lists the choices. An empty name is the
/// first target of its table. Only a portable GPU target can be named.
const qdqrt::CpuTarget *parseCpuTarget(StringRef name, Location loc);
const qdqrt::GpuTarget *parseGpuTarget(StringRef name, Location loc);

/// The tiles in a JSON file, as the GPU kit's tuner writes it. An empty path
/// stands for the built-in ones.
FailureOr<std::vector<qdqrt::GpuTile>> readGpuTiles(StringRef path,
                                                    Location loc);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_TRANSFORMS_TARGETOPTIONS_H
