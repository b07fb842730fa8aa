//===- Executable.cpp - A module on its way to native code ----------------===//

#include "Executable.h"
#include "qdq/Codegen/CPU/NativeCode.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/Common/KernelBuilder.h"
#include "qdq/Compiler/Interrupt.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Import/JsonView.h"
#include "qdq/Runtime/ABI.h"
#include "qdq/Utils/RuntimeTypes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"

#include <set>

using namespace mlir;
using namespace mlir::qdq;

static qdqrt::NamedType describe(const Twine &name, Type type,
                                 DeviceAttr gpu = nullptr) {
  return {name.str(), getRuntimeType(type).value_or(qdqrt::TensorType()),
          gpu ? static_cast<int>(gpu.getOrdinal()) : qdqrt::kHost};
}

static qdqrt::Entry describeEntry(func::FuncOp function) {
  qdqrt::Entry entry{function.getName().str(), {}, {}};
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes())) {
    auto name = function.getArgAttrOfType<StringAttr>(index, kNameAttrName);
    if (!name)
      name = function.getArgAttrOfType<StringAttr>(index, kWeightAttrName);
    entry.inputs.push_back(
        describe(name ? name.str() : "input" + std::to_string(index), type,
                 getGPU(function.getArgument(index))));
  }
  for (auto [index, result] :
       llvm::enumerate(function.front().getTerminator()->getOperands()))
    entry.outputs.push_back(
        describe("output" + Twine(index), result.getType(), getGPU(result)));
  return entry;
}

static LogicalResult describeEntries(ModuleOp module,
                                     qdqrt::Signature &signature) {
  SmallVector<StringRef> mains;
  for (auto function : module.getOps<func::FuncOp>()) {
    if (!function.isPublic() || function.getName() == qdqrt::kInitializerSymbol)
      continue;
    bool isMain = !function->hasAttr(kVariantOfAttrName);
    if (isMain)
      mains.push_back(function.getName());
    signature.entries.insert(isMain ? signature.entries.begin()
                                    : signature.entries.end(),
                             describeEntry(function));
  }
  if (mains.size() == 1)
    return success();
  return emitError(module.getLoc())
         << "a model has one public function, besides its variants, but this "
         << "module has " << mains.size() << (mains.empty() ? "" : ": ")
         << mains;
}

/// Copies the call spec, and lists the tensors in it that no entry takes.
static LogicalResult describeCallSpec(ModuleOp module,
                                      qdqrt::Signature &signature) {
  auto text = module->getAttrOfType<StringAttr>(kCallSpecAttrName);
  if (!text)
    return success();
  signature.callSpec = text.str();
  DenseSet<StringRef> taken;
  for (const qdqrt::Entry &entry : signature.entries)
    for (const qdqrt::NamedType &input : entry.inputs)
      taken.insert(input.name);
  JsonDocument spec(text, kCallSpecAttrName, module.getLoc());
  for (const JsonView &input : spec.getRoot()["inputs"].getItems())
    if (StringRef name = input["name"].getString();
        input["kind"].getString() == "tensor" && !taken.contains(name))
      signature.unusedInputs.push_back(name.str());
  return failure(spec.hasFailed());
}

/// In the order by which `qdq-cpu-plan-memory` numbers them.
static LogicalResult describeImports(ModuleOp module,
                                     qdqrt::Signature &signature) {
  for (Operation &op : *module.getBody()) {
    auto global = dyn_cast<ml_program::GlobalOp>(op);
    if (global &&
        isa_and_present<ml_program::ExternAttr>(global.getValueAttr()))
      signature.weights.push_back(
          describe(global.getSymName(), global.getType()));
    if (auto call = op.getAttrOfType<StringAttr>(kFallbackAttrName)) {
      JsonDocument description(call, kFallbackAttrName, op.getLoc());
      signature.fallbacks.push_back(
          {description.getRoot()["name"].getString().str(), call.str()});
      if (description.hasFailed())
        return failure();
    }
  }
  return success();
}

static std::vector<int> listGPUs(ModuleOp module) {
  std::set<int> ordinals;
  module.walk([&](Operation *op) {
    op->getAttrDictionary().walk([&](DeviceAttr device) {
      if (device.getKind() == DeviceKind::CUDA)
        ordinals.insert(device.getOrdinal());
    });
  });
  return {ordinals.begin(), ordinals.end()};
}

FailureOr<Executable> Executable::create(OwningOpRef<ModuleOp> module,
                                         std::optional<int> cudaArch) {
  PassManager pm(module->getContext());
  if (cudaArch)
    cuda::buildKernelFormationPipeline(pm);
  else
    cpu::buildEvaluationPipeline(pm);
  Executable executable;
  if (failed(checkInterrupt(module->getContext())) || failed(pm.run(*module)) ||
      failed(describeEntries(*module, executable.signature)) ||
      failed(describeCallSpec(*module, executable.signature)) ||
      failed(describeImports(*module, executable.signature)))
    return failure();
  if (cudaArch)
    executable.signature.cuda = {*cudaArch, listGPUs(*module)};
  executable.module = std::move(module);
  return executable;
}

FailureOr<std::future<std::string>>
Executable::startObject(ModuleOp planned, qdqrt::InstructionSet isa,
                        qdqrt::InstructionSet tiles) const {
  OwningOpRef<ModuleOp> lowered = planned.clone();
  PassManager pm(lowered->getContext());
  cpu::buildEmissionPipeline(pm, isa, tiles);
  // Verifying after each of these passes would take longer than they do.
  pm.enableVerifier(false);
  if (failed(checkInterrupt(lowered->getContext())) ||
      failed(pm.run(*lowered)) || failed(verify(*lowered)))
    return failure();
  SmallVector<std::string> entryPoints = {qdqrt::kInitializerSymbol};
  for (const qdqrt::Entry &entry : signature.entries)
    entryPoints.push_back(entry.symbol);
  return cpu::startCompiling(*lowered, isa, entryPoints);
}

FailureOr<qdqrt::FileMap>
Executable::emit(ArrayRef<qdqrt::InstructionSet> isas,
                 std::optional<qdqrt::InstructionSet> tiles) const {
  OwningOpRef<ModuleOp> planned = module.get().clone();
  bool usesCuda = !signature.cuda.devices.empty();
  PassManager pm(planned->getContext());
  pm.addPass(cpu::createPlanMemoryPass());
  if (usesCuda)
    cuda::buildPTXPipeline(pm, "sm_" + std::to_string(signature.cuda.arch));
  if (failed(pm.run(*planned)))
    return failure();
  qdqrt::FileMap files;
  for (const auto &[arch, text] : cuda::takePTX(*planned))
    files[qdqrt::getPtxName(arch)] = qdqrt::Bytes::copy(text);

  // Code that only launches kernels on GPUs is the same for every CPU.
  bool onlyLaunches = usesCuda && llvm::none_of(planned->getOps<func::FuncOp>(),
                                                getFirstMember);
  ArrayRef<qdqrt::InstructionSet> distinct = isas;
  if (onlyLaunches)
    distinct = ArrayRef(qdqrt::kInstructionSets).take_front();
  std::vector<std::future<std::string>> compiling;
  for (qdqrt::InstructionSet isa : distinct) {
    auto object = startObject(*planned, isa, tiles.value_or(isa));
    if (failed(object))
      return failure();
    compiling.push_back(std::move(*object));
  }
  // The linker changes LLVM's global state, so it waits for all of them.
  for (const std::future<std::string> &object : compiling)
    object.wait();
  FailureOr<qdqrt::Bytes> library = failure();
  for (auto [index, isa] : llvm::enumerate(isas)) {
    if (index < compiling.size())
      library =
          cpu::linkSharedLibrary(planned->getLoc(), compiling[index].get());
    if (failed(library))
      return failure();
    files[qdqrt::getLibraryName(isa)] = *library;
  }
  return files;
}

FailureOr<HostCode> Executable::emitForHost() const {
  Location loc = module.get().getLoc();
  auto isa = qdqrt::InstructionSet::Generic;
  if (failed(callRuntime(loc, [&] { isa = qdqrt::chooseInstructionSet(); })))
    return failure();
  FailureOr<qdqrt::FileMap> files = emit(isa);
  if (failed(files))
    return failure();
  return HostCode{loc, signature, isa, std::move(*files)};
}

std::unique_ptr<qdqrt::Model>
HostCode::load(const qdqrt::TensorMap &weights,
               const qdqrt::RunOptions &options) const {
  std::unique_ptr<qdqrt::Model> model;
  (void)callRuntime(loc, [&] {
    model =
        std::make_unique<qdqrt::Model>(signature, files, weights, isa, options);
  });
  return model;
}

std::unique_ptr<qdqrt::Model>
Executable::load(const qdqrt::TensorMap &weights,
                 const qdqrt::RunOptions &options) const {
  FailureOr<HostCode> code = emitForHost();
  return succeeded(code) ? code->load(weights, options) : nullptr;
}
