//===- SourcePaths.h - Locations that are fit to share ----------*- C++ -*-===//

#ifndef QDQ_LIB_COMPILER_SOURCEPATHS_H
#define QDQ_LIB_COMPILER_SOURCEPATHS_H

#include "mlir/IR/Operation.h"

namespace mlir::qdq {

/// Drops the folders of the author's machine from all locations. A file in a
/// Python package keeps its path from the package's root, any other its name.
void shortenSourcePaths(Operation *root);

} // namespace mlir::qdq

#endif // QDQ_LIB_COMPILER_SOURCEPATHS_H
