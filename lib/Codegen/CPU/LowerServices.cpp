//===- LowerServices.cpp - The runtime's calling convention ---------------===//

#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Utils/Sizes.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_LOWERSERVICESPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

namespace {
/// Rewrites the functions of one module.
class ServiceLowering {
public:
  explicit ServiceLowering(ModuleOp module)
      : symbols(module), converter(module.getContext()),
        b(module.getLoc(), module.getContext()), i64(b.getI64Type()),
        pointer(LLVM::LLVMPointerType::get(b.getContext())) {}

  void lowerAssert(cf::AssertOp op, bool isInKernel);
  void lowerFunction(func::FuncOp function, bool isKernel);

private:
  Value toWord(Value value);
  Value fromWord(Value word, Type type);
  Value getAddress(FlatSymbolRefAttr symbol);
  Value getElement(Value array, Type type, size_t position) {
    return LLVM::GEPOp::create(b, pointer, type, array,
                               LLVM::GEPArg(static_cast<int32_t>(position)));
  }
  void lowerService(ServiceOp op, Value worker, Value words);

  SymbolTable symbols;
  LLVMTypeConverter converter;
  ImplicitLocOpBuilder b;
  Type i64, pointer;
  DenseMap<StringAttr, FlatSymbolRefAttr> messages;
};
} // namespace

Value ServiceLowering::toWord(Value value) {
  if (isa<MemRefType>(value.getType()))
    value = memref::ExtractAlignedPointerAsIndexOp::create(b, value);
  if (value.getType().isIndex())
    return arith::IndexCastOp::create(b, i64, value);
  if (auto type = dyn_cast<FloatType>(value.getType()))
    value =
        arith::BitcastOp::create(b, b.getIntegerType(type.getWidth()), value);
  return value.getType() == i64 ? value : arith::ExtSIOp::create(b, i64, value);
}

Value ServiceLowering::fromWord(Value word, Type type) {
  if (type.isIndex())
    return arith::IndexCastOp::create(b, type, word);
  if (isa<MemRefType>(type)) {
    // Its size stays undefined: every user takes a view with a size of its own.
    Location loc = b.getLoc();
    Value address = LLVM::IntToPtrOp::create(b, pointer, word);
    auto descriptor =
        MemRefDescriptor::poison(b, loc, converter.convertType(type));
    descriptor.setAllocatedPtr(b, loc, address);
    descriptor.setAlignedPtr(b, loc, address);
    descriptor.setConstantOffset(b, loc, 0);
    descriptor.setConstantStride(b, loc, 0, 1);
    return UnrealizedConversionCastOp::create(b, type, Value(descriptor))
        .getResult(0);
  }
  Type bits = b.getIntegerType(type.getIntOrFloatBitWidth());
  if (bits != i64)
    word = arith::TruncIOp::create(b, bits, word);
  return type == bits ? word : arith::BitcastOp::create(b, type, word);
}

Value ServiceLowering::getAddress(FlatSymbolRefAttr symbol) {
  Value address;
  if (symbols.lookup<func::FuncOp>(symbol.getValue())) {
    Value kernel = func::ConstantOp::create(
        b, b.getFunctionType({pointer, pointer}, {}), symbol);
    address =
        UnrealizedConversionCastOp::create(b, pointer, kernel).getResult(0);
  } else {
    address = LLVM::AddressOfOp::create(b, pointer, symbol);
  }
  return LLVM::PtrToIntOp::create(b, i64, address);
}

void ServiceLowering::lowerAssert(cf::AssertOp op, bool isInKernel) {
  b.setLoc(op.getLoc());
  FlatSymbolRefAttr &message = messages[op.getMsgAttr()];
  if (!message) {
    std::string text = op.getMsg().str() + '\0';
    b.clearInsertionPoint();
    message = FlatSymbolRefAttr::get(symbols.insert(LLVM::GlobalOp::create(
        b, LLVM::LLVMArrayType::get(b.getI8Type(), text.size()),
        /*isConstant=*/true, LLVM::Linkage::Private,
        "message_" + std::to_string(messages.size() - 1),
        b.getStringAttr(text))));
  }

  b.setInsertionPoint(op);
  auto branch = scf::IfOp::create(b, op.getArg(), /*withElseRegion=*/true);
  b.setInsertionPointToStart(branch.elseBlock());
  SmallVector<Value> words;
  auto comparison = op.getArg().getDefiningOp<arith::CmpIOp>();
  if (comparison && !comparison.getLhs().getType().isInteger(1))
    words = comparison.getOperands();
  words.insert(words.begin(),
               buildIndex(b, static_cast<int64_t>(words.size())));
  // Outside the kernels only sizes are known, which another entry may take.
  callService(b, isInKernel ? Service::Fail : Service::Reject, nullptr, words,
              message);
  op.erase();
}

void ServiceLowering::lowerService(ServiceOp op, Value worker, Value words) {
  b.setInsertionPoint(op);
  b.setLoc(op.getLoc());
  size_t count = 0;
  auto push = [&](Value word) {
    LLVM::StoreOp::create(b, word, getElement(words, i64, count++));
  };
  if (FlatSymbolRefAttr symbol = op.getSymbolAttr())
    push(getAddress(symbol));
  for (Value operand : op.getWords())
    push(toWord(operand));

  Value table = LLVM::LoadOp::create(b, pointer, worker);
  Value service = LLVM::LoadOp::create(
      b, pointer,
      getElement(table, pointer, llvm::to_underlying(op.getService())));
  auto call = LLVM::CallOp::create(
      b, LLVM::LLVMFunctionType::get(i64, {pointer, pointer}),
      ValueRange{service, worker, words});
  if (Value result = op.getResult())
    result.replaceAllUsesWith(fromWord(call.getResult(), result.getType()));
  op.erase();
}

void ServiceLowering::lowerFunction(func::FuncOp function, bool isKernel) {
  Block &entry = function.front();
  b.setInsertionPointToStart(&entry);
  b.setLoc(function.getLoc());
  unsigned numArguments = entry.getNumArguments();
  Value worker = entry.addArgument(pointer, b.getLoc());
  if (isKernel) {
    Value arguments = entry.addArgument(pointer, b.getLoc());
    for (BlockArgument old : entry.getArguments().take_front(numArguments)) {
      Value word = LLVM::LoadOp::create(
          b, i64, getElement(arguments, i64, old.getArgNumber()));
      old.replaceAllUsesWith(fromWord(word, old.getType()));
    }
    entry.eraseArguments(0, numArguments);
  }
  function.setType(
      b.getFunctionType(entry.getArgumentTypes(), function.getResultTypes()));

  // One array serves all calls, since a service is done with it on return.
  SmallVector<ServiceOp> services;
  size_t mostWords = 1;
  function.walk([&](ServiceOp op) {
    services.push_back(op);
    mostWords = std::max(mostWords, op.getWords().size() + 1);
  });
  Value words = LLVM::AllocaOp::create(
      b, pointer, i64,
      LLVM::ConstantOp::create(b, i64, static_cast<int64_t>(mostWords)));
  for (ServiceOp op : services)
    lowerService(op, worker, words);
}

/// The modules that launch each kernel.
using KernelOrigins = llvm::MapVector<StringRef, llvm::SetVector<StringRef>>;

/// Joins `paths`. Those that differ only in numbers become one, with a `*`.
static std::string summarizeModules(ArrayRef<StringRef> paths) {
  std::map<std::string, SmallVector<StringRef>> groups;
  for (StringRef path : paths) {
    SmallVector<StringRef> parts(llvm::split(path, '.'));
    for (StringRef &part : parts)
      if (llvm::all_of(part, llvm::isDigit))
        part = "*";
    if (!path.empty() && llvm::all_of(path, llvm::isPrint))
      groups[llvm::join(parts, ".")].push_back(path);
  }
  SmallVector<StringRef> names;
  for (const auto &[pattern, members] : groups)
    names.push_back(members.size() == 1 ? members.front() : pattern);
  return llvm::join(names, ", ");
}

static void defineKernelList(ModuleOp module, const KernelOrigins &kernels) {
  std::string text;
  for (const auto &[name, paths] : kernels)
    text += (name + "\t" + summarizeModules(paths.getArrayRef()) + "\n").str();
  text += '\0';
  auto b = ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody());
  LLVM::GlobalOp::create(b,
                         LLVM::LLVMArrayType::get(b.getI8Type(), text.size()),
                         /*isConstant=*/true, LLVM::Linkage::External,
                         qdqrt::kKernelListSymbol, b.getStringAttr(text));
}

namespace {
struct LowerServicesPass : cpu::impl::LowerServicesPassBase<LowerServicesPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    KernelOrigins kernels;
    module.walk([&](ServiceOp op) {
      if (op.getService() == Service::Launch)
        kernels[op.getSymbol().value_or("")].insert(getModulePath(op));
    });
    if (!kernels.empty())
      defineKernelList(module, kernels);

    ServiceLowering lowering(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      bool isKernel = kernels.contains(function.getName());
      if (function.isExternal() || (!isKernel && !function.isPublic()))
        continue;
      function.walk(
          [&](cf::AssertOp op) { lowering.lowerAssert(op, isKernel); });
      lowering.lowerFunction(function, isKernel);
    }
  }
};
} // namespace
