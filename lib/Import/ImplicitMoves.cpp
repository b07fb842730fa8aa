//===- ImplicitMoves.cpp - Operators that copy between devices ------------===//

#include "ImplicitMoves.h"

#include "llvm/ADT/StringSwitch.h"

using namespace mlir;
using namespace mlir::qdq;

/// Whether `op` takes `argument` from `source`, whatever its own device is.
static bool takesFrom(aten::CallOp op, StringRef argument, DeviceKind source) {
  return llvm::StringSwitch<bool>(op.getBaseName())
      .Cases({"to", "_to_copy", "type_as"}, argument == "self")
      .Cases({"copy", "diagonal_scatter", "select_scatter", "slice_scatter"},
             argument == "src")
      .Cases({"index", "index_put"},
             argument == "indices" && source == DeviceKind::CPU)
      .Case("fill", argument == "value")
      .Default(false);
}

void qdq::spellOutMoves(aten::CallOp op, DeviceAttr device,
                        const DenseMap<Value, DeviceAttr> &devices) {
  // For a buffer that `forward` assigns, export states the device of the
  // source.
  if (op.getBaseName() == "copy" && op.getTensor("self"))
    device = devices.lookup_or(op.getTensor("self"), device);
  OpBuilder builder(op);
  for (OpOperand &operand : op->getOpOperands()) {
    DeviceAttr source = devices.lookup(operand.get());
    if (source && source != device &&
        takesFrom(op, op.getArgumentName(operand), source.getKind()))
      operand.set(
          TransferOp::create(builder, op.getLoc(), operand.get(), device));
  }
}
