//===- GpuBuilder.h - New ops on the device of an old one -------*- C++ -*-===//

#ifndef QDQ_CODEGEN_TRANSFORMS_GPUBUILDER_H
#define QDQ_CODEGEN_TRANSFORMS_GPUBUILDER_H

#include "qdq/Codegen/IR/Kernel.h"

namespace mlir::qdq::cuda {

/// A builder before `op`, whose generic ops run on the same GPU.
class GpuBuilder : public ImplicitLocOpBuilder {
public:
  explicit GpuBuilder(Operation *op) : GpuBuilder(op, getGPU(op)) {}
  GpuBuilder(Operation *op, DeviceAttr gpu)
      : ImplicitLocOpBuilder(op->getLoc(), op) {
    placer.gpu = gpu;
    setListener(&placer);
  }
  GpuBuilder(const GpuBuilder &) = delete;

private:
  struct Placer : Listener {
    void notifyOperationInserted(Operation *op, InsertPoint) override {
      if (isa<linalg::GenericOp>(op))
        setGPU(op, gpu);
    }

    DeviceAttr gpu;
  } placer;
};

/// A tensor full of `scalar`. It is a view, and so needs no kernel.
inline Value buildUniformTensor(ImplicitLocOpBuilder &b,
                                ArrayRef<OpFoldResult> sizes, Value scalar) {
  return buildIndexed(b, sizes, {}, [&](ValueRange) { return scalar; });
}

} // namespace mlir::qdq::cuda

#endif // QDQ_CODEGEN_TRANSFORMS_GPUBUILDER_H
