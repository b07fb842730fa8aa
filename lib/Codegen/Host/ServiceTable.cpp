//===- ServiceTable.cpp - Calls of the runtime, as data -------------------===//

#include "ServiceTable.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace mlir::qdq::host;

static Value buildElementAddress(ImplicitLocOpBuilder &b, Value array,
                                 Type type, Value position) {
  return LLVM::GEPOp::create(b, array.getType(), type, array, position);
}

static Value loadArrayElement(ImplicitLocOpBuilder &b, Value array, Type type,
                              Value position) {
  return LLVM::LoadOp::create(b, type,
                              buildElementAddress(b, array, type, position));
}

Value qdq::host::emitServiceCall(ImplicitLocOpBuilder &b, Value worker,
                                 Value service, Value words) {
  Type pointer = worker.getType();
  Value services = LLVM::LoadOp::create(b, pointer, worker);
  return LLVM::CallOp::create(
             b, LLVM::LLVMFunctionType::get(b.getI64Type(), {pointer, pointer}),
             ValueRange{loadArrayElement(b, services, pointer, service), worker,
                        words})
      .getResult();
}

std::optional<int32_t> ServiceTable::encodeConstant(int64_t value) {
  if (!llvm::isInt<31>(value))
    return std::nullopt;
  return static_cast<int32_t>(2 * value);
}

void ServiceTable::append(int32_t service, int32_t resultSlot,
                          ArrayRef<int32_t> words) {
  entries.append({service, resultSlot, static_cast<int32_t>(words.size())});
  llvm::append_range(entries, words);
  ++numCalls;
}

/// Emits `for (i = 0; i < count; ++i) state = body(i, state)`, on `i32`.
static void
buildCountedLoop(ImplicitLocOpBuilder &b, Value count, ValueRange state,
                 function_ref<scf::ValueVector(Value, ValueRange)> body) {
  scf::ForOp::create(
      b, arith::ConstantIntOp::create(b, 0, 32), count,
      arith::ConstantIntOp::create(b, 1, 32), state,
      [&](OpBuilder &inner, Location, Value index, ValueRange carried) {
        OpBuilder::InsertionGuard guard(b);
        b.restoreInsertionPoint(inner.saveInsertionPoint());
        scf::YieldOp::create(b, body(index, carried));
      });
}

func::FuncOp ServiceTable::defineRunner(SymbolTable &symbols) {
  ImplicitLocOpBuilder b(symbols.getOp()->getLoc(),
                         symbols.getOp()->getContext());
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  Type i32 = b.getI32Type(), i64 = b.getI64Type();
  auto runner = func::FuncOp::create(
      b, "run_services",
      b.getFunctionType({pointer, pointer, pointer, pointer, i32}, {}));
  runner.setPrivate();
  symbols.insert(runner);
  b.setInsertionPointToStart(runner.addEntryBlock());
  Value worker = runner.getArgument(0), slots = runner.getArgument(1),
        words = runner.getArgument(2), table = runner.getArgument(3),
        numCalls = runner.getArgument(4);
  auto number = [&](int value) -> Value {
    return arith::ConstantIntOp::create(b, i32, value);
  };

  auto decode = [&](Value code) -> Value {
    Value payload = arith::ShRSIOp::create(b, code, number(1));
    Value isSlot = arith::TruncIOp::create(b, b.getI1Type(), code);
    Value slot =
        arith::SelectOp::create(b, isSlot, payload, number(kSpareSlot));
    return arith::SelectOp::create(b, isSlot,
                                   loadArrayElement(b, slots, i64, slot),
                                   arith::ExtSIOp::create(b, i64, payload));
  };
  buildCountedLoop(b, numCalls, table, [&](Value, ValueRange position) {
    Value call = position.front();
    Value service = loadArrayElement(b, call, i32, number(0));
    Value resultSlot = loadArrayElement(b, call, i32, number(1));
    Value numWords = loadArrayElement(b, call, i32, number(2));
    Value codes = buildElementAddress(b, call, i32, number(3));
    buildCountedLoop(b, numWords, {}, [&](Value index, ValueRange) {
      Value word = decode(loadArrayElement(b, codes, i32, index));
      LLVM::StoreOp::create(b, word, buildElementAddress(b, words, i64, index));
      return scf::ValueVector();
    });
    Value result = emitServiceCall(b, worker, service, words);
    LLVM::StoreOp::create(b, result,
                          buildElementAddress(b, slots, i64, resultSlot));
    return scf::ValueVector{buildElementAddress(b, codes, i32, numWords)};
  });
  func::ReturnOp::create(b);
  return runner;
}

void ServiceTable::flush(ImplicitLocOpBuilder &b, SymbolTable &symbols,
                         func::FuncOp runner, Value worker, Value slots,
                         Value words) {
  auto size = static_cast<int64_t>(entries.size());
  OpBuilder detached(b.getContext());
  auto data = LLVM::GlobalOp::create(
      detached, b.getLoc(), LLVM::LLVMArrayType::get(b.getI32Type(), size),
      /*isConstant=*/true, LLVM::Linkage::Private, "services",
      b.getI32TensorAttr(entries));
  symbols.insert(data);
  func::CallOp::create(
      b, runner,
      ValueRange{worker, slots, words, LLVM::AddressOfOp::create(b, data),
                 arith::ConstantIntOp::create(b, numCalls, 32)});
  *this = {};
}
