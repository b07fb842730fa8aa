//===- ChooseDevices.cpp - Puts a module on a GPU, unless it names one ----===//

#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"

#include "mlir/Pass/PassManager.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_CHOOSEDEVICESPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;

namespace {
struct ChooseDevicesPass
    : cuda::impl::ChooseDevicesPassBase<ChooseDevicesPass> {
  void runOnOperation() override {
    OpPassManager pm(ModuleOp::getOperationName());
    pm.addPass(createPlacePass({findGPU(getOperation()) ? "" : "cuda:0"}));
    if (failed(runPipeline(pm, getOperation())))
      signalPassFailure();
  }
};
} // namespace
