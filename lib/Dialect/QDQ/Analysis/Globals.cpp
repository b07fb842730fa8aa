//===- Globals.cpp - Globals of qdq and of ml_program ---------------------===//

#include "qdq/Dialect/QDQ/Analysis/Globals.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

Operation *qdq::findAccessedGlobal(Operation *op,
                                   SymbolTableCollection &symbols) {
  return TypeSwitch<Operation *, Operation *>(op)
      .Case<LoadOp, ObserveOp, ml_program::GlobalLoadOp,
            ml_program::GlobalLoadConstOp, ml_program::GlobalStoreOp>(
          [&](auto access) {
            Operation *global =
                symbols.lookupNearestSymbolFrom(op, access.getGlobalAttr());
            return global && isGlobal(global) ? global : nullptr;
          })
      .Default(nullptr);
}

bool qdq::isGlobal(Operation *op) {
  auto foreign = dyn_cast<ml_program::GlobalOp>(op);
  return foreign ? isa<TensorType>(foreign.getType()) : isa<GlobalOp>(op);
}

bool qdq::isMutableGlobal(Operation *op) {
  return TypeSwitch<Operation *, bool>(op)
      .Case<GlobalOp, ml_program::GlobalOp>(
          [](auto global) { return global.getIsMutable(); })
      .Default(false);
}
