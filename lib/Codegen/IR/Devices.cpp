//===- Devices.cpp - Where kernels run ------------------------------------===//

#include "qdq/Codegen/IR/Kernel.h"

using namespace mlir;
using namespace mlir::qdq;

DeviceAttr qdq::getGPU(Operation *op) {
  return op->getAttrOfType<DeviceAttr>(kGPUAttrName);
}

DeviceAttr qdq::getGPU(Value tensor) {
  while (auto reshape = tensor.getDefiningOp<tensor::ReshapeOp>())
    tensor = reshape.getSource();
  if (Operation *op = tensor.getDefiningOp(); op && !isa<TransferOp>(op))
    return getGPU(op);
  DeviceAttr device = getDeclaredDevice(tensor);
  return device && device.getKind() == DeviceKind::CUDA ? device : nullptr;
}

void qdq::setGPU(Operation *op, DeviceAttr device) {
  if (device && device.getKind() == DeviceKind::CUDA)
    op->setDiscardableAttr(kGPUAttrName, device);
}

DeviceAttr qdq::findGPU(Operation *root) {
  DeviceAttr found;
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    return op->getAttrDictionary().walk([&](DeviceAttr device) {
      found = device.getKind() == DeviceKind::CUDA ? device : nullptr;
      return found ? WalkResult::interrupt() : WalkResult::advance();
    });
  });
  return found;
}
