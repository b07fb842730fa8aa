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

static void addCpuConfigs(kernel::FuncOp function) {
  Builder b(function.getContext());
  llvm::SetVector<Attribute> chosen;
  for (const qdqrt::CpuTarget &target : qdqrt::getCpuTargets())
    if (!function.findCpuConfig(target.name))
      chosen.insert(chooseCpuConfig(function, target));
  chosen.remove(nullptr);
  if (chosen.empty())
    return;
  auto all =
      llvm::to_vector(function.getConfigs().value_or(b.getArrayAttr({})));
  // One that names no target would hide any that came after it.
  for (bool servesAll : {false, true})
    for (Attribute config : chosen)
      if (isa<kernel::CpuRowsAttr>(config) == servesAll)
        all.push_back(config);
  function.setConfigsAttr(b.getArrayAttr(all));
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
    const char *setting = std::getenv("QDQ_GPU_TILES");
    FailureOr<std::vector<qdqrt::GpuTile>> table = readGpuTiles(
        tiles.empty() && findGPU(getOperation()) ? StringRef(setting) : tiles,
        UnknownLoc::get(&getContext()));
    if (failed(table))
      return signalPassFailure();
    for (auto function : getOperation().getOps<kernel::FuncOp>()) {
      if (!getGPU(function))
        addCpuConfigs(function);
      else if (!function.getConfigs() &&
               failed(addGpuConfigs(function, *oldest, *table)))
        return signalPassFailure();
    }
  }
};
} // namespace
