//===- EmitKernels.cpp - Runs the emitter of each configuration -----------===//

#include "Launcher.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Codegen/Transforms/TargetOptions.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_EMITKERNELSPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

namespace {
/// What the host's functions pass to each kernel.
class Launches {
public:
  explicit Launches(ModuleOp module);

  bool has(kernel::FuncOp kernel) const {
    return arguments.contains(kernel.getName());
  }
  /// For each argument, the first size that is equal to it in every launch.
  SmallVector<unsigned> findEqualSizes(kernel::FuncOp kernel) const;

private:
  llvm::StringMap<SmallVector<ValueRange>> arguments;
  /// By the checks, which all come before the first launch.
  llvm::EquivalenceClasses<Value> sizes;
};
} // namespace

Launches::Launches(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    for (auto op : function.getOps<host::ServiceOp>())
      if (op.getService() == host::Service::Launch)
        arguments[op.getSymbol().value_or("")].push_back(
            op.getWords().drop_front());
    for (auto check : function.getOps<cf::AssertOp>())
      if (auto comparison = check.getArg().getDefiningOp<arith::CmpIOp>();
          comparison && comparison.getPredicate() == arith::CmpIPredicate::eq)
        sizes.unionSets(comparison.getLhs(), comparison.getRhs());
  }
}

SmallVector<unsigned> Launches::findEqualSizes(kernel::FuncOp kernel) const {
  ArrayRef<ValueRange> launches = arguments.at(kernel.getName());
  SmallVector<unsigned> firstEqual;
  for (auto [number, type] : llvm::enumerate(launches.front().getTypes())) {
    unsigned first = type.isIndex() ? 0 : number;
    while (!llvm::all_of(launches, [&, number = number](ValueRange words) {
      return sizes.isEquivalent(words[first], words[number]);
    }))
      ++first;
    firstEqual.push_back(first);
  }
  return firstEqual;
}

static LogicalResult addVariant(Launcher &launcher, kernel::FuncOp source,
                                Attribute config) {
  launcher.setStages(getConfiguredStages(source, config));
  return TypeSwitch<Attribute, LogicalResult>(config)
      .Case([&](kernel::GpuGemmAttr gemm) {
        return addGemm(launcher, source, gemm);
      })
      .Case([&](kernel::GpuGemvAttr gemv) {
        return addGemv(launcher, source, gemv);
      })
      .Case([&](kernel::GpuAttentionAttr attention) {
        return addAttention(launcher, source, attention);
      })
      .Case([&](kernel::GpuRowsAttr rows) {
        return addRows(launcher, source, rows);
      })
      .Case([&](kernel::GpuScatterAttr scatter) {
        return addScatter(launcher, source, scatter);
      });
}

namespace {
struct EmitKernelsPass : cuda::impl::EmitKernelsPassBase<EmitKernelsPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registerExtensions(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    const qdqrt::GpuTarget *portable =
        parseGpuTarget(arch, UnknownLoc::get(&getContext()));
    if (!portable)
      return signalPassFailure();
    Launches launches(module);
    Modules modules(module, *portable);
    auto emit = [&](kernel::FuncOp source, func::FuncOp function) {
      SmallVector<unsigned> firstEqual = launches.findEqualSizes(source);
      Launcher launcher(source, function, modules, firstEqual);
      for (Attribute config :
           source.getConfigs().value_or(launcher.b.getArrayAttr({})))
        if (failed(addVariant(launcher, source, config)))
          return failure();
      return launcher.finish();
    };
    for (auto source : llvm::to_vector(module.getOps<kernel::FuncOp>()))
      if (getGPU(source) && launches.has(source) &&
          failed(replaceKernel(modules.host, source, emit)))
        return signalPassFailure();
  }
};
} // namespace
