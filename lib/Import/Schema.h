//===- Schema.h - The small records of the export schema --------*- C++ -*-===//

#ifndef QDQ_LIB_IMPORT_SCHEMA_H
#define QDQ_LIB_IMPORT_SCHEMA_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Program/JsonView.h"

#include "llvm/ADT/StringSet.h"

namespace mlir::qdq {

DeviceKind readDeviceKind(const JsonView &name);
DeviceAttr readDevice(MLIRContext *context, const JsonView &device);

/// The type of a `TensorMeta`; each symbolic size is dynamic.
RankedTensorType readTensorType(MLIRContext *context, const JsonView &meta);

/// An `Argument` that is a plain literal, given its case. Null for others.
Attribute readLiteral(MLIRContext *context, StringRef tag,
                      const JsonView &payload);

/// The module paths with a comma or a semicolon, which PyTorch also writes
/// between paths.
llvm::StringSet<> readAmbiguousPaths(const JsonView &graphModule);

/// The module path and the user's Python line of a `Node`.
Location readLocation(const JsonView &node, Location fallback,
                      const llvm::StringSet<> &ambiguousPaths);

/// A leaf of the arguments of `forward`.
struct InputLeaf {
  /// As in Python: `x`, `rope[0]` or `batch[ids]`.
  std::string name;
  SmallVector<std::string> path;
};

/// The leaves of a `ModuleCallSignature`, in the order of the graph's inputs.
FailureOr<std::vector<InputLeaf>> readInputLeaves(const JsonView &signature,
                                                  Location loc);

/// The name of each module's class, by the module's path.
using ModuleClasses = std::map<std::string, std::string>;

/// Adds the modules that a front end lists, or else those that made a node.
void readModuleClasses(const JsonView &graphModule, ModuleClasses &classes);

} // namespace mlir::qdq

#endif // QDQ_LIB_IMPORT_SCHEMA_H
