//===- Devices.h - Where kernels run ----------------------------*- C++ -*-===//

#ifndef QDQ_CODEGEN_IR_DEVICES_H
#define QDQ_CODEGEN_IR_DEVICES_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {

/// Where an op runs, or a tensor's memory is; null for the CPU.
DeviceAttr getGPU(Operation *op);
DeviceAttr getGPU(Value tensor);
/// Does nothing for another kind of device.
void setGPU(Operation *op, DeviceAttr device);
/// The first GPU that `root` or anything in it names, or null.
DeviceAttr findGPU(Operation *root);

} // namespace mlir::qdq

#endif // QDQ_CODEGEN_IR_DEVICES_H
