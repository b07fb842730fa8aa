//===- Transfers.h - One transfer per value and destination -----*- C++ -*-===//

#ifndef QDQ_LIB_DIALECT_QDQ_TRANSFORMS_TRANSFERS_H
#define QDQ_LIB_DIALECT_QDQ_TRANSFORMS_TRANSFERS_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// Builds transfers, and shares them between readers. Ops that it replaces stay
/// until `eraseUnused`, so that an analysis of the IR stays valid.
class Transfers {
public:
  /// `getDevice` may answer null.
  explicit Transfers(std::function<DeviceAttr(Value)> getDevice)
      : getDevice(std::move(getDevice)) {}

  /// `value` on `device`, defined as early as possible. What a `qdq.dequantize`
  /// gives is decoded there, so that only its codes move.
  Value get(Value value, DeviceAttr device, Location loc);

  /// Shares `op` from now on, or replaces it by what `get` would give.
  void adopt(TransferOp op);

  void eraseUnused();

private:
  Value findSource(Value value, DeviceAttr device);
  Value loadAtEntry(LoadOp load);
  Value decodeOn(Operation *op, DeviceAttr device, Location loc);

  std::function<DeviceAttr(Value)> getDevice;
  DenseMap<std::pair<Value, DeviceAttr>, Value> copies;
  /// By function and global.
  DenseMap<std::pair<Operation *, Attribute>, LoadOp> loads;
  llvm::SetVector<Operation *> maybeUnused;
};

} // namespace mlir::qdq

#endif // QDQ_LIB_DIALECT_QDQ_TRANSFORMS_TRANSFERS_H
