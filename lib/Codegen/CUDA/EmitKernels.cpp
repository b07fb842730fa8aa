//===- EmitKernels.cpp - Picks the generator for each kernel of a GPU -----===//

#include "Launcher.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CUDA/Passes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/EquivalenceClasses.h"
#include "llvm/ADT/StringSwitch.h"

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

  bool has(func::FuncOp kernel) const {
    return arguments.contains(kernel.getName());
  }
  /// For each argument, the first size that is equal to it in every launch.
  SmallVector<unsigned> findEqualSizes(func::FuncOp kernel) const;

private:
  llvm::StringMap<SmallVector<ValueRange>> arguments;
  /// By the checks, which all come before the first launch.
  llvm::EquivalenceClasses<Value> sizes;
};
} // namespace

Launches::Launches(ModuleOp module) {
  for (auto function : module.getOps<func::FuncOp>()) {
    for (auto op : function.getOps<cpu::ServiceOp>())
      if (op.getService() == cpu::Service::Launch)
        arguments[op.getSymbol().value_or("")].push_back(
            op.getWords().drop_front());
    for (auto check : function.getOps<cf::AssertOp>())
      if (auto comparison = check.getArg().getDefiningOp<arith::CmpIOp>();
          comparison && comparison.getPredicate() == arith::CmpIPredicate::eq)
        sizes.unionSets(comparison.getLhs(), comparison.getRhs());
  }
}

SmallVector<unsigned> Launches::findEqualSizes(func::FuncOp kernel) const {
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

FailureOr<int> cuda::parseArch(StringRef name, Location loc) {
  constexpr int kArchs[] = {kOldestArch, 86, 87, 89, 90, 100, 120};
  std::string choices;
  for (int arch : kArchs) {
    std::string known = "sm_" + std::to_string(arch);
    if (name.equals_insensitive(known))
      return arch;
    choices += (choices.empty() ? "" : ", ") + known;
  }
  return emitError(loc) << "there is no CUDA architecture '" << name
                        << "'; the choices are " << choices
                        << ", and code for one runs on all later GPUs";
}

static gpu::GPUModuleOp createModule(ModuleOp host, const Twine &chip) {
  // The period of the widest swizzle.
  constexpr int64_t kSharedAlignment = 1024;
  auto b = ImplicitLocOpBuilder::atBlockEnd(host.getLoc(), host.getBody());
  // The oldest PTX that has what the kernels use, for the sake of old drivers.
  std::string name = chip.str();
  StringRef version = StringSwitch<StringRef>(name)
                          .Cases({"sm_100", "sm_120"}, "+ptx87")
                          .Case("sm_90a", "+ptx84")
                          .Default("+ptx80");
  Attribute target = NVVM::NVVMTargetAttr::get(
      b.getContext(), /*optLevel=*/2, "nvptx64-nvidia-cuda", name, version);
  auto module = gpu::GPUModuleOp::create(b, name, b.getArrayAttr(target));
  b.setInsertionPointToStart(module.getBody());
  memref::GlobalOp::create(b, kSharedMemoryName, /*sym_visibility=*/nullptr,
                           getSharedMemoryType(b.getContext()),
                           /*initial_value=*/nullptr, /*constant=*/false,
                           b.getI64IntegerAttr(kSharedAlignment));
  return module;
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
    FailureOr<int> number = parseArch(arch, UnknownLoc::get(&getContext()));
    if (failed(number))
      return signalPassFailure();
    Launches launches(module);
    gpu::GPUModuleOp portable = createModule(module, "sm_" + Twine(*number));
    gpu::GPUModuleOp hopper =
        *number <= 90 ? createModule(module, "sm_90a") : nullptr;
    Modules modules{SymbolTable(module), SymbolTable(portable), std::nullopt};
    if (hopper)
      modules.hopper.emplace(hopper);

    for (auto source : llvm::to_vector(module.getOps<func::FuncOp>())) {
      Operation *root = getFirstMember(source);
      if (!root || !getGPU(root) || !launches.has(source))
        continue;
      auto target = source.cloneWithoutRegions();
      target.getBody().emplaceBlock();
      SmallVector<unsigned> firstEqual = launches.findEqualSizes(source);
      Launcher launcher(source, target, modules, firstEqual);
      if (launcher.scatter)
        emitScatterKernel(launcher, *launcher.scatter);
      else if (auto loops = matchContraction(launcher.members.front()))
        emitContractionKernel(launcher, *loops);
      else
        emitRowKernel(launcher);
      func::ReturnOp::create(launcher.b);

      Block::iterator position = std::next(source->getIterator());
      modules.host.erase(source);
      modules.host.insert(target, position);
    }
    if (hopper && hopper.getOps<gpu::GPUFuncOp>().empty())
      hopper.erase();
  }
};
} // namespace
