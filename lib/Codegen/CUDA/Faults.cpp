//===- Faults.cpp - Checks that fail on a GPU -----------------------------===//

#include "Faults.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::qdq;

static Value getGlobalPointer(ImplicitLocOpBuilder &b, Index address) {
  auto type = LLVM::LLVMPointerType::get(
      b.getContext(), llvm::to_underlying(NVVM::NVVMMemorySpace::Global));
  return LLVM::IntToPtrOp::create(b, type,
                                  buildCast(b, address, b.getI64Type()));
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
           auto getWord = [&](int64_t number) {
             return getGlobalPointer(b, k.index(fault) + 8 * number);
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

bool cuda::lowerChecks(LoopBuilder &k, Block &entry, std::string &text) {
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

gpu::GPUFuncOp cuda::buildPoisonKernel(Location loc) {
  ImplicitLocOpBuilder detached(loc, loc.getContext());
  SmallVector<Type> words(3, detached.getIndexType());
  auto kernel = gpu::GPUFuncOp::create(detached, qdqrt::kPoisonKernel,
                                       detached.getFunctionType(words, {}));
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(),
                  detached.getUnitAttr());
  LoopBuilder k(loc, &kernel.front());
  ImplicitLocOpBuilder &b = k.b;
  Index output = k.index(kernel.getArgument(0));
  Value message = LLVM::LoadOp::create(
      b, b.getI64Type(), getGlobalPointer(b, k.index(kernel.getArgument(2))));
  k.when(k.index(buildCast(b, message, b.getIndexType())).differsFrom(0), [&] {
    Index thread = k.index(gpu::ThreadIdOp::create(b, gpu::Dimension::x));
    k.forRange(thread, k.index(kernel.getArgument(1)), qdqrt::kPoisonThreads,
               {}, [&](Index byte, ValueRange) {
                 LLVM::StoreOp::create(b, buildNumber(b, b.getI8Type(), -1),
                                       getGlobalPointer(b, output + byte));
                 return SmallVector<Value>();
               });
  });
  gpu::ReturnOp::create(b);
  return kernel;
}
