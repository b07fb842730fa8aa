//===- LowerServices.cpp - The runtime's calling convention ---------------===//

#include "ServiceTable.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Codegen/Host/Passes.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Runtime/ABI.h"

#include "mlir/Conversion/LLVMCommon/MemRefBuilder.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/CSE.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/StringExtras.h"

namespace mlir::qdq::host {
#define GEN_PASS_DEF_LOWERSERVICESPASS
#include "qdq/Codegen/Host/Passes.h.inc"
} // namespace mlir::qdq::host

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::host;

namespace {
enum class Role : uint8_t {
  /// It takes only the worker.
  Entry,
  /// These also take an array of words.
  Body,
  Kernel,
};

/// Rewrites the functions of one module.
class ServiceLowering {
public:
  explicit ServiceLowering(ModuleOp module)
      : symbols(module), converter(module.getContext()),
        b(module.getLoc(), module.getContext()), i64(b.getI64Type()),
        pointer(LLVM::LLVMPointerType::get(b.getContext())) {}

  void lowerAssert(cf::AssertOp op, Role role);
  void lowerFunction(func::FuncOp function, Role role);

private:
  Value toWord(Value value);
  Value fromWord(Value word, Type type);
  Value getAddress(FlatSymbolRefAttr symbol);
  Value getElement(Value array, Type type, size_t position) {
    return LLVM::GEPOp::create(b, pointer, type, array,
                               LLVM::GEPArg(static_cast<int32_t>(position)));
  }
  void lowerService(ServiceOp op, Value worker, Value words);
  void tabulateServices(Block &entry, Value worker, Value words);
  Value allocateWords(size_t count) {
    return LLVM::AllocaOp::create(
        b, pointer, i64,
        LLVM::ConstantOp::create(b, i64, static_cast<int64_t>(count)));
  }

  SymbolTable symbols;
  func::FuncOp tableRunner;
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

void ServiceLowering::lowerAssert(cf::AssertOp op, Role role) {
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
  // In an entry only sizes are known, which another entry may take.
  callService(b, role == Role::Entry ? Service::Reject : Service::Fail, nullptr,
              words, message);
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

  Value service = arith::ConstantIntOp::create(
      b, static_cast<int64_t>(op.getService()), 32);
  Value word = emitServiceCall(b, worker, service, words);
  if (Value result = op.getResult())
    result.replaceAllUsesWith(fromWord(word, result.getType()));
  op.erase();
}

/// Turns each run of services in `entry` into a table. Arithmetic does not end
/// a run, unless it needs a result.
void ServiceLowering::tabulateServices(Block &entry, Value worker,
                                       Value words) {
  if (!tableRunner)
    tableRunner = ServiceTable::defineRunner(symbols);
  b.setInsertionPointAfterValue(words);
  auto slots = cast<LLVM::AllocaOp>(allocateWords(0).getDefiningOp());
  // By value or by symbol.
  DenseMap<const void *, int32_t> slotNumbers;
  auto getSlot = [&](auto key, function_ref<Value()> buildWord) {
    auto [slot, isNew] = slotNumbers.try_emplace(key.getAsOpaquePointer(),
                                                 slotNumbers.size() + 1);
    if (isNew && buildWord)
      LLVM::StoreOp::create(b, buildWord(),
                            getElement(slots, i64, slot->second));
    return slot->second;
  };
  auto encode = [&](Value operand) {
    APInt number;
    if (matchPattern(operand, m_ConstantInt(&number)))
      if (auto code = ServiceTable::encodeConstant(number.getSExtValue()))
        return *code;
    return ServiceTable::encodeSlot(
        getSlot(operand, [&] { return toWord(operand); }));
  };

  SmallVector<ServiceOp> services(entry.getOps<ServiceOp>());
  ServiceTable table;
  llvm::SetVector<Value> awaited;
  auto flush = [&] {
    table.flush(b, symbols, tableRunner, worker, slots, words);
    auto isOutsideTables = [&](OpOperand &use) {
      return !isa<ServiceOp>(use.getOwner()) ||
             use.getOwner()->getBlock() != &entry;
    };
    for (Value result : awaited.takeVector())
      if (llvm::any_of(result.getUses(), isOutsideTables)) {
        Value word = LLVM::LoadOp::create(
            b, i64, getElement(slots, i64, getSlot(result, nullptr)));
        result.replaceUsesWithIf(fromWord(word, result.getType()),
                                 isOutsideTables);
      }
  };
  for (Operation &op : entry) {
    b.setInsertionPoint(&op);
    b.setLoc(op.getLoc());
    auto service = dyn_cast<ServiceOp>(op);
    if (!service) {
      bool mustWait = !isPure(&op) || op.getNumRegions() > 0 ||
                      op.hasTrait<OpTrait::IsTerminator>() ||
                      llvm::any_of(op.getOperands(), [&](Value v) {
                        return awaited.contains(v);
                      });
      if (mustWait && !table.empty())
        flush();
      continue;
    }
    SmallVector<int32_t> codes;
    if (FlatSymbolRefAttr symbol = service.getSymbolAttr())
      codes.push_back(ServiceTable::encodeSlot(
          getSlot(symbol, [&] { return getAddress(symbol); })));
    llvm::append_range(codes, llvm::map_range(service.getWords(), encode));
    Value result = service.getResult();
    if (result)
      awaited.insert(result);
    table.append(static_cast<int32_t>(service.getService()),
                 result ? getSlot(result, nullptr) : ServiceTable::kSpareSlot,
                 codes);
  }
  for (ServiceOp service : llvm::reverse(services))
    service.erase();
  slots.getArraySize().getDefiningOp<LLVM::ConstantOp>().setValueAttr(
      b.getI64IntegerAttr(slotNumbers.size() + 1));
}

void ServiceLowering::lowerFunction(func::FuncOp function, Role role) {
  Block &entry = function.front();
  b.setInsertionPointToStart(&entry);
  b.setLoc(function.getLoc());
  unsigned numArguments = entry.getNumArguments();
  Value worker = entry.addArgument(pointer, b.getLoc());
  if (role != Role::Entry) {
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
  size_t mostWords = 1;
  function.walk([&](ServiceOp op) {
    mostWords = std::max(mostWords, op.getWords().size() + 1);
  });
  Value words = allocateWords(mostWords);
  if (role != Role::Kernel && function.getBody().hasOneBlock())
    tabulateServices(entry, worker, words);
  function.walk([&](ServiceOp op) { lowerService(op, worker, words); });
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
struct LowerServicesPass
    : host::impl::LowerServicesPassBase<LowerServicesPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    KernelOrigins kernels;
    DenseSet<StringRef> bodies;
    module.walk([&](ServiceOp op) {
      if (op.getService() == Service::Launch)
        kernels[op.getSymbol().value_or("")].insert(getModulePath(op));
      if (op.getService() == Service::Call)
        bodies.insert(op.getSymbol().value_or(""));
    });
    if (!kernels.empty())
      defineKernelList(module, kernels);

    ServiceLowering lowering(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      Role role = kernels.contains(function.getName())  ? Role::Kernel
                  : bodies.contains(function.getName()) ? Role::Body
                                                        : Role::Entry;
      if (function.isExternal() ||
          (role == Role::Entry && !function.isPublic()))
        continue;
      function.walk([&](cf::AssertOp op) { lowering.lowerAssert(op, role); });
      // Equal sizes then share a slot.
      if (role != Role::Kernel) {
        IRRewriter rewriter(function);
        DominanceInfo dominance;
        eliminateCommonSubExpressions(rewriter, dominance, function);
      }
      lowering.lowerFunction(function, role);
    }
  }
};
} // namespace
