//===- Routines.cpp - Functions that kernels share ------------------------===//

#include "Routines.h"

using namespace mlir;
using namespace mlir::qdq;

void cpu::Routines::call(ImplicitLocOpBuilder &b, const Twine &name,
                         ArrayRef<int64_t> variant, ValueRange arguments,
                         function_ref<void(Block &)> fill) {
  FunctionType type = b.getFunctionType(arguments.getTypes(), {});
  func::FuncOp &function =
      functions[{name.str(), variant, type.getAsOpaquePointer()}];
  if (!function) {
    function =
        func::FuncOp::create(symbols.getOp()->getLoc(), name.str(), type);
    function.setPrivate();
    Block *entry = function.addEntryBlock();
    fill(*entry);
    OpBuilder end = OpBuilder::atBlockEnd(entry);
    func::ReturnOp::create(end, function.getLoc());
    symbols.insert(function);
  }
  func::CallOp::create(b, function, arguments);
}
