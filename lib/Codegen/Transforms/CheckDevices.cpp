//===- CheckDevices.cpp - Only devices that have a back end get code ------===//

#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_CHECKDEVICESPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

static WalkResult checkDevices(Operation *op, bool allowCUDA) {
  return op->getAttrDictionary().walk([&](DeviceAttr device) -> WalkResult {
    if (device.getKind() == DeviceKind::CPU ||
        (allowCUDA && device.getKind() == DeviceKind::CUDA))
      return WalkResult::advance();
    InFlightDiagnostic error =
        emitError(op->getLoc(), allowCUDA ? "cannot generate code: "
                                          : "cannot generate CPU code: ");
    if (auto symbol = dyn_cast<SymbolOpInterface>(op))
      error << "'" << symbol.getName() << "'";
    else
      error << "'" << op->getName() << "'" << describeModule(op);
    error << " has a tensor on " << device.str()
          << "; to move it, name the device cpu (device= or --device)";
    if (device.getKind() == DeviceKind::CUDA)
      error << ", or else choose the target cuda";
    return WalkResult::interrupt();
  });
}

namespace {
struct CheckDevicesPass : qdq::impl::CheckDevicesPassBase<CheckDevicesPass> {
  using Base::Base;

  void runOnOperation() override {
    auto check = [&](Operation *op) { return checkDevices(op, allowCUDA); };
    if (getOperation().walk<WalkOrder::PreOrder>(check).wasInterrupted())
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace
