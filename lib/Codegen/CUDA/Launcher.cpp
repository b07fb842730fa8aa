//===- Launcher.cpp - Host code that starts a kernel's variants -----------===//

#include "Launcher.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Utils/LinalgBuilders.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cuda;

Launcher::Launcher(func::FuncOp source, func::FuncOp target, Modules &modules,
                   ArrayRef<unsigned> firstEqual)
    : KernelBuilder(source, &target.front(),
                    cpu::getBytesType(source.getContext()), /*numLanes=*/1),
      source(source), target(target), modules(modules), firstEqual(firstEqual),
      isOpen(buildNumber(b, b.getI1Type(), 1)) {
  target.setType(b.getFunctionType(target.front().getArgumentTypes(), {}));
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
      words.push_back(target.getArgument(number));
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

void Launcher::add(const Variant &variant,
                   function_ref<Value(DeviceKernel &)> emit) {
  Value runs = variant.condition
                   ? b.createOrFold<arith::AndIOp>(isOpen, variant.condition)
                   : isOpen;
  if (matchPattern(runs, m_Zero()) || (variant.needsHopper && !modules.hopper))
    return;
  Value device = cpu::buildDeviceNumber(b, getGPU(getFirstMember(source)));
  if (variant.needsHopper)
    runs = arith::AndIOp::create(
        b, runs,
        index(cpu::callService(b, cpu::Service::HasHopperKernels,
                               b.getIndexType(), device))
            .differsFrom(0));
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
  SymbolTable &module =
      variant.needsHopper ? *modules.hopper : modules.portable;
  std::string text = module.insert(kernel).str() + '\0';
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
    cpu::callService(b, cpu::Service::LaunchGrid, nullptr, words,
                     FlatSymbolRefAttr::get(symbol));
  });
}
