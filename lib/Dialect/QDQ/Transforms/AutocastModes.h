//===- AutocastModes.h - Where autocast is on -------------------*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_AUTOCASTMODES_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_AUTOCASTMODES_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::qdq {

/// The dtype of autocast for each kind of device; null where it is off.
struct AutocastMode {
  Type get(DeviceKind kind) const;
  AutocastMode enter(AutocastOp region) const;
  bool operator==(const AutocastMode &other) const {
    return cpu == other.cpu && cuda == other.cuda;
  }

  Type cpu;
  Type cuda;
};

/// The mode at `op`, in a function that is entered in `mode`.
AutocastMode getModeAt(Operation *op, AutocastMode mode = {});

struct FunctionMode {
  FunctionOpInterface function;
  AutocastMode mode;
  bool isCalled;
};

/// Finds the mode in which each function with a body is entered, if the module
/// is entered in `outer`. Copies a function that is called in several. One
/// whose casts are spelled out, or that has nothing to cast, gets no autocast.
std::vector<FunctionMode> assignFunctionModes(ModuleOp module,
                                              AutocastMode outer);

/// The kind of device whose dtype rules hold for `op` on `device`; nothing if
/// those of any kind will do. Casts that are spelled out stay valid after a
/// move.
std::optional<DeviceKind> getRulingDevice(Operation *op, DeviceAttr device);

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_AUTOCASTMODES_H
