//===- ConfigureKernels.cpp - Writes each kernel's schedules --------------===//

#include "Configs.h"
#include "qdq/Codegen/Transforms/Passes.h"
#include "qdq/Codegen/Transforms/TargetOptions.h"

namespace mlir::qdq {
#define GEN_PASS_DEF_CONFIGUREKERNELSPASS
#include "qdq/Codegen/Transforms/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

static void configure(kernel::FuncOp function, const qdqrt::GpuTarget &oldest) {
  Builder b(function.getContext());
  if (getGPU(function)) {
    if (!function.getConfigs())
      function.setConfigsAttr(
          b.getArrayAttr(chooseGpuConfigs(function, oldest)));
    return;
  }
  for (const qdqrt::CpuTarget &target : qdqrt::getCpuTargets()) {
    Attribute config = function.findCpuConfig(target.name)
                           ? nullptr
                           : chooseCpuConfig(function, target);
    if (!config)
      continue;
    auto all =
        llvm::to_vector(function.getConfigs().value_or(b.getArrayAttr({})));
    all.push_back(config);
    function.setConfigsAttr(b.getArrayAttr(all));
  }
}

namespace {
struct ConfigureKernelsPass
    : qdq::impl::ConfigureKernelsPassBase<ConfigureKernelsPass> {
  using Base::Base;

  void runOnOperation() override {
    const qdqrt::GpuTarget *oldest =
        parseGpuTarget(arch, UnknownLoc::get(&getContext()));
    if (!oldest)
      return signalPassFailure();
    for (auto function : getOperation().getOps<kernel::FuncOp>())
      configure(function, *oldest);
  }
};
} // namespace
