//===- Launcher.cpp - Host code that starts a kernel's variants -----------===//

#include "Launcher.h"
#include "Faults.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

Modules::Modules(ModuleOp host, const qdqrt::GpuTarget &portable)
    : host(host), portable(portable) {
  getModule(portable);
}

static ArrayAttr describeTarget(MLIRContext *context,
                                const qdqrt::GpuTarget &target,
                                StringRef ptxFeature) {
  return ArrayAttr::get(context,
                        NVVM::NVVMTargetAttr::get(context, /*optLevel=*/2,
                                                  "nvptx64-nvidia-cuda",
                                                  target.name, ptxFeature));
}

SymbolTable &Modules::getModule(const qdqrt::GpuTarget &target) {
  if (auto known = modules.find(&target); known != modules.end())
    return known->second;
  // The period of the widest swizzle.
  constexpr int64_t kSharedAlignment = 1024;
  auto parent = cast<ModuleOp>(host.getOp());
  auto b = ImplicitLocOpBuilder::atBlockEnd(parent.getLoc(), parent.getBody());
  auto module = gpu::GPUModuleOp::create(
      b, target.name,
      describeTarget(b.getContext(), target, target.ptxFeature));
  b.setInsertionPointToStart(module.getBody());
  memref::GlobalOp::create(b, kSharedMemoryName, /*sym_visibility=*/nullptr,
                           getSharedMemoryType(b.getContext()),
                           /*initial_value=*/nullptr, /*constant=*/false,
                           b.getI64IntegerAttr(kSharedAlignment));
  return modules.try_emplace(&target, module).first->second;
}

void Modules::requireFloat8(const qdqrt::GpuTarget &target) {
  auto module = cast<gpu::GPUModuleOp>(getModule(target).getOp());
  module.setTargetsAttr(
      describeTarget(module.getContext(), target, target.float8PtxFeature));
}

Launcher::Launcher(kernel::FuncOp source, func::FuncOp function,
                   Modules &modules, ArrayRef<unsigned> firstEqual)
    : KernelBuilder(source, &function.front(),
                    host::getBytesType(source.getContext()), /*numLanes=*/1),
      source(source), function(function), modules(modules),
      firstEqual(firstEqual), isOpen(source.getPrologue().size() + 1,
                                     buildNumber(b, b.getI1Type(), 1)) {
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
}

/// Drops the sizes that repeat others, which also shows LLVM that they are
/// equal. Returns the host's values for the arguments that are left.
SmallVector<Value> Launcher::mergeArguments(Block &entry, Value multiple,
                                            int64_t factor) {
  SmallVector<Value> words;
  BitVector repeats(entry.getNumArguments());
  for (auto [number, first] : llvm::enumerate(firstEqual)) {
    repeats[number] = first != number;
    if (first == number)
      words.push_back(function.getArgument(number));
    else
      entry.getArgument(number).replaceAllUsesWith(entry.getArgument(first));
  }
  if (auto argument = dyn_cast_if_present<BlockArgument>(multiple)) {
    Value size = entry.getArgument(firstEqual[argument.getArgNumber()]);
    auto top = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), &entry);
    auto rounded = arith::AndIOp::create(top, size, buildIndex(top, -factor));
    size.replaceAllUsesExcept(rounded, rounded);
  }
  entry.eraseArguments(repeats);
  return words;
}

/// Of the memory for a result of `source`. An append starts at any token.
static int64_t getAlignment(kernel::FuncOp source, unsigned result) {
  auto axis = cast_if_present<IntegerAttr>(
      source.getMemberAttr(result, kAppendsAttrName));
  if (!axis)
    return kChunkBytes;
  auto type = cast<RankedTensorType>(source.getResultTypes()[result]);
  int64_t bytes = getByteWidth(type.getElementType());
  for (int64_t size : type.getShape().drop_front(axis.getInt() + 1))
    bytes *= std::max<int64_t>(size, 1);
  return std::gcd(bytes, kChunkBytes);
}

/// The results and the scratch come last, and are all that a kernel writes.
static void describeBuffers(gpu::GPUFuncOp kernel, kernel::FuncOp source,
                            const Variant &variant) {
  Builder b(kernel.getContext());
  auto numResults = static_cast<int64_t>(source.getNumResults());
  int64_t result = numResults + variant.scratchLength.has_value();
  for (BlockArgument argument : llvm::reverse(kernel.getArguments())) {
    if (!isa<MemRefType>(argument.getType()))
      continue;
    unsigned number = argument.getArgNumber();
    --result;
    bool isResult = result >= 0 && result < numResults;
    kernel.setArgAttr(number, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(isResult
                                              ? getAlignment(source, result)
                                              : kChunkBytes));
    // The kernel before may still be writing, which `ld.global.nc` must not
    // meet.
    if (variant.overlaps)
      continue;
    kernel.setArgAttr(number, LLVM::LLVMDialect::getNoAliasAttrName(),
                      b.getUnitAttr());
    if (result < 0)
      kernel.setArgAttr(number, LLVM::LLVMDialect::getReadonlyAttrName(),
                        b.getUnitAttr());
  }
}

Value Launcher::claim(const Variant &variant) {
  if (variant.continuesLast)
    return lastRuns;
  lastRuns = nullptr;
  // Variants for several stages come first, so those are open together.
  Value runs = isOpen[stages.first];
  if (variant.condition)
    runs = b.createOrFold<arith::AndIOp>(runs, variant.condition);
  if (matchPattern(runs, m_Zero()) ||
      (variant.arch && variant.arch->capability < modules.portable.capability))
    return nullptr;
  if (variant.arch && variant.arch != &modules.portable)
    runs = arith::AndIOp::create(
        b, runs,
        arith::CmpIOp::create(
            b, arith::CmpIPredicate::eq,
            host::callService(
                b,
                variant.arch->isSpecific ? host::Service::SpecificCapability
                                         : host::Service::LaterCapability,
                b.getIndexType(), host::buildDeviceNumber(b, getGPU(source))),
            index(int64_t{variant.arch->capability})));
  for (unsigned stage : llvm::seq_inclusive(stages.first, stages.last))
    isOpen[stage] = b.createOrFold<arith::XOrIOp>(isOpen[stage], runs);
  return lastRuns = runs;
}

LogicalResult Launcher::add(const Variant &variant,
                            function_ref<Value(DeviceKernel &)> emit) {
  const qdqrt::GpuTarget &target =
      variant.arch ? *variant.arch : modules.portable;
  if (variant.sharedBytes > target.sharedBytes)
    return source.emitOpError()
           << "needs " << variant.sharedBytes << " bytes of shared memory for '"
           << variant.name << "', but " << target.name << " has "
           << target.sharedBytes;
  Value runs = claim(variant);
  if (!runs)
    return success();

  ImplicitLocOpBuilder detached(b.getLoc(), b.getContext());
  std::string name = (source.getName() + "_" + variant.name).str();
  // The runtime looks for a kernel in all modules.
  while (modules.host.lookup(name))
    name += "_";
  auto kernel =
      gpu::GPUFuncOp::create(detached, name, b.getFunctionType({}, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel.setKnownBlockSize(
      ArrayRef<int32_t>{static_cast<int32_t>(variant.numThreads), 1, 1});
  // Without this, `ptxas` spills a few registers to fit one more block.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr(variant.leastResidentBlocks));
  Block &entry = kernel.front();
  DeviceKernel k(source, &entry, variant.numLanes, target);
  SmallVector<kernel::RowsOp> prologue = source.getPrologue();
  for (kernel::RowsOp earlier : ArrayRef(prologue).take_front(stages.first))
    for (Value result : earlier.getResults())
      k.markStored(result);
  if (variant.scratchLength)
    k.addScratch(entry);
  if (variant.overlaps)
    NVVM::GriddepcontrolOp::create(k.b,
                                   NVVM::GridDepActionKind::launch_dependents);
  if (variant.prefetch)
    variant.prefetch(k);
  if (variant.overlaps)
    NVVM::GriddepcontrolOp::create(k.b, NVVM::GridDepActionKind::wait);
  Value multiple = emit(k);
  gpu::ReturnOp::create(k.b);
  SmallVector<Value> arguments =
      mergeArguments(entry, multiple, variant.numLanes);
  std::string text = modules.getModule(target).insert(kernel).str() + '\0';
  bool hasChecks = lowerChecks(k, entry, text);
  kernel.setFunctionType(b.getFunctionType(entry.getArgumentTypes(), {}));
  describeBuffers(kernel, source, variant);
  if (k.usesFloat8Mma)
    modules.requireFloat8(target);
  if (SymbolTable &module = modules.getModule(modules.portable);
      hasChecks && !module.lookup(qdqrt::kPoisonKernel))
    module.insert(buildPoisonKernel(source.getLoc()));

  StringAttr symbol = modules.host.insert(LLVM::GlobalOp::create(
      detached, LLVM::LLVMArrayType::get(b.getI8Type(), text.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, name,
      b.getStringAttr(text)));
  when(runs, [&] {
    Value device = host::buildDeviceNumber(b, getGPU(source));
    if (variant.scratchLength)
      arguments.push_back(host::callService(
          b, host::Service::BodyArena, host::getBytesType(b.getContext()),
          {index(-1), *variant.scratchLength * 4, device}));
    SmallVector<Value> words = {
        device,
        variant.numBlocks,
        index(variant.numThreads),
        index(variant.sharedBytes),
        index((hasChecks ? qdqrt::kHasChecks : 0) |
              (variant.overlaps ? qdqrt::kOverlaps : 0)),
        index(static_cast<int64_t>(arguments.size()))};
    llvm::append_range(words, arguments);
    host::callService(b, host::Service::LaunchGrid, nullptr, words,
                      FlatSymbolRefAttr::get(symbol));
  });
  return success();
}

LogicalResult Launcher::finish() {
  func::ReturnOp::create(b);
  if (llvm::all_of(isOpen,
                   [](Value open) { return matchPattern(open, m_Zero()); }))
    return success();
  return source.emitOpError(
      "needs a last configuration that takes all sizes "
      "on every GPU; qdq-configure-kernels gives one to a "
      "kernel that has none");
}
