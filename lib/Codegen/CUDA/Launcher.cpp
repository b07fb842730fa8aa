//===- Launcher.cpp - Host code that starts a kernel's variants -----------===//

#include "Launcher.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Codegen/Host/HostDialect.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

Modules::Modules(ModuleOp host, const qdqrt::GpuTarget &portable)
    : host(host), portable(portable) {
  getModule(portable);
}

SymbolTable &Modules::getModule(const qdqrt::GpuTarget &target) {
  if (auto known = modules.find(&target); known != modules.end())
    return known->second;
  // The period of the widest swizzle.
  constexpr int64_t kSharedAlignment = 1024;
  auto parent = cast<ModuleOp>(host.getOp());
  auto b = ImplicitLocOpBuilder::atBlockEnd(parent.getLoc(), parent.getBody());
  Attribute chip = NVVM::NVVMTargetAttr::get(b.getContext(), /*optLevel=*/2,
                                             "nvptx64-nvidia-cuda", target.name,
                                             target.ptxFeature);
  auto module = gpu::GPUModuleOp::create(b, target.name, b.getArrayAttr(chip));
  b.setInsertionPointToStart(module.getBody());
  memref::GlobalOp::create(b, kSharedMemoryName, /*sym_visibility=*/nullptr,
                           getSharedMemoryType(b.getContext()),
                           /*initial_value=*/nullptr, /*constant=*/false,
                           b.getI64IntegerAttr(kSharedAlignment));
  return modules.try_emplace(&target, module).first->second;
}

Launcher::Launcher(kernel::FuncOp source, func::FuncOp function,
                   Modules &modules, ArrayRef<unsigned> firstEqual)
    : KernelBuilder(source, &function.front(),
                    host::getBytesType(source.getContext()), /*numLanes=*/1),
      source(source), function(function), modules(modules),
      firstEqual(firstEqual), isOpen(buildNumber(b, b.getI1Type(), 1)) {
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
}

/// Lets the first thread whose check fails fill a `qdqrt::DeviceFault`, and
/// ends every such thread.
static void lowerCheck(LoopBuilder &k, cf::AssertOp check, Value fault,
                       Value text, int64_t offset) {
  ImplicitLocOpBuilder &b = k.b;
  b.setInsertionPoint(check);
  Type i64 = b.getI64Type();
  SmallVector<Value> values;
  auto comparison = check.getArg().getDefiningOp<arith::CmpIOp>();
  if (comparison && !comparison.getLhs().getType().isInteger(1))
    values = comparison.getOperands();
  values.insert(values.begin(), k.index(static_cast<int64_t>(values.size())));

  k.when(arith::XOrIOp::create(b, check.getArg(),
                               buildNumber(b, b.getI1Type(), 1)),
         [&] {
           k.when(k.index(fault) < 1, [&] { LLVM::Trap::create(b); });
           auto pointer = LLVM::LLVMPointerType::get(
               b.getContext(),
               llvm::to_underlying(NVVM::NVVMMemorySpace::Global));
           auto getWord = [&](int64_t number) -> Value {
             return LLVM::IntToPtrOp::create(
                 b, pointer, buildCast(b, k.index(fault) + 8 * number, i64));
           };
           constexpr auto kOrder = LLVM::AtomicOrdering::monotonic;
           Value claim = LLVM::AtomicCmpXchgOp::create(
               b, getWord(0), k.zero(i64),
               buildCast(b, k.index(text) + offset, i64), kOrder, kOrder,
               "device");
           k.when(LLVM::ExtractValueOp::create(b, claim, 1), [&] {
             for (auto [number, value] : llvm::enumerate(values))
               LLVM::StoreOp::create(b, buildCast(b, value, i64),
                                     getWord(number + 1));
           });
           NVVM::Exit::create(b);
         });
  check.erase();
}

/// Appends the messages to `text`. Returns whether there are any.
static bool lowerChecks(LoopBuilder &k, Block &entry, std::string &text) {
  SmallVector<cf::AssertOp> checks;
  entry.walk([&](cf::AssertOp check) { checks.push_back(check); });
  if (checks.empty())
    return false;
  Value fault = entry.addArgument(k.b.getIndexType(), k.b.getLoc());
  Value start = entry.addArgument(k.b.getIndexType(), k.b.getLoc());
  for (cf::AssertOp check : checks) {
    std::string message = check.getMsg().str() + '\0';
    if (text.find(message) == std::string::npos)
      text += message;
    lowerCheck(k, check, fault, start, text.find(message));
  }
  return true;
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

/// The last `numResults` buffers are the only ones that a kernel writes.
static void describeBuffers(gpu::GPUFuncOp kernel, int64_t numResults) {
  Builder b(kernel.getContext());
  for (BlockArgument argument : llvm::reverse(kernel.getArguments())) {
    if (!isa<MemRefType>(argument.getType()))
      continue;
    unsigned number = argument.getArgNumber();
    kernel.setArgAttr(number, LLVM::LLVMDialect::getNoAliasAttrName(),
                      b.getUnitAttr());
    kernel.setArgAttr(number, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(kChunkBytes));
    if (--numResults < 0)
      kernel.setArgAttr(number, LLVM::LLVMDialect::getReadonlyAttrName(),
                        b.getUnitAttr());
  }
}

LogicalResult Launcher::add(const Variant &variant,
                            function_ref<Value(DeviceKernel &)> emit) {
  const qdqrt::GpuTarget &target =
      variant.specific ? *variant.specific : modules.portable;
  if (variant.sharedBytes > target.sharedBytes)
    return source.emitOpError()
           << "needs " << variant.sharedBytes << " bytes of shared memory for '"
           << variant.name << "', but " << target.name << " has "
           << target.sharedBytes;
  Value runs = variant.condition
                   ? b.createOrFold<arith::AndIOp>(isOpen, variant.condition)
                   : isOpen;
  if (matchPattern(runs, m_Zero()) ||
      target.capability < modules.portable.capability)
    return success();
  Value device = host::buildDeviceNumber(b, getGPU(source));
  if (variant.specific)
    runs = arith::AndIOp::create(
        b, runs,
        arith::CmpIOp::create(
            b, arith::CmpIPredicate::eq,
            host::callService(b, host::Service::SpecificCapability,
                              b.getIndexType(), device),
            index(int64_t{target.capability})));
  isOpen = b.createOrFold<arith::XOrIOp>(isOpen, runs);

  ImplicitLocOpBuilder detached(b.getLoc(), b.getContext());
  std::string name = (source.getName() + "_" + variant.name).str();
  auto kernel =
      gpu::GPUFuncOp::create(detached, name, b.getFunctionType({}, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  kernel.setKnownBlockSize(
      ArrayRef<int32_t>{static_cast<int32_t>(variant.numThreads), 1, 1});
  // Without this, `ptxas` spills a few registers to fit one more block.
  kernel->setAttr(NVVM::NVVMDialect::getMinctasmAttrName(),
                  b.getI32IntegerAttr(variant.leastResidentBlocks));
  Block &entry = kernel.front();
  DeviceKernel k(source, &entry, variant.numLanes);
  Value multiple = emit(k);
  gpu::ReturnOp::create(k.b);
  SmallVector<Value> arguments =
      mergeArguments(entry, multiple, variant.numLanes);
  std::string text = modules.getModule(target).insert(kernel).str() + '\0';
  bool hasChecks = lowerChecks(k, entry, text);
  kernel.setFunctionType(b.getFunctionType(entry.getArgumentTypes(), {}));
  describeBuffers(kernel, source.getNumResults());

  StringAttr symbol = modules.host.insert(LLVM::GlobalOp::create(
      detached, LLVM::LLVMArrayType::get(b.getI8Type(), text.size()),
      /*isConstant=*/true, LLVM::Linkage::Private, name,
      b.getStringAttr(text)));
  when(runs, [&] {
    SmallVector<Value> words = {device,
                                variant.numBlocks,
                                index(variant.numThreads),
                                index(variant.sharedBytes),
                                index(int64_t{hasChecks}),
                                index(static_cast<int64_t>(arguments.size()))};
    llvm::append_range(words, arguments);
    host::callService(b, host::Service::LaunchGrid, nullptr, words,
                      FlatSymbolRefAttr::get(symbol));
  });
  return success();
}

LogicalResult Launcher::finish() {
  func::ReturnOp::create(b);
  if (matchPattern(isOpen, m_Zero()))
    return success();
  return source.emitOpError(
      "needs a last configuration that takes all sizes "
      "on every GPU; qdq-configure-kernels gives one to a "
      "kernel that has none");
}
