//===- Transfers.cpp - One transfer per value and destination -------------===//

#include "Transfers.h"

#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace mlir::qdq;

static void moveAfterDefinition(TransferOp op) {
  if (Operation *source = op.getInput().getDefiningOp())
    return op->moveAfter(source);
  if (Block *block = op.getInput().getParentBlock(); op != &block->front())
    op->moveBefore(&block->front());
}

static bool isDecoded(Value value) {
  return isa_and_present<DequantizeOp, UnpackOp>(value.getDefiningOp());
}

/// One load stands for all those of a weight in a function.
Value Transfers::loadAtEntry(LoadOp load) {
  auto function = load->getParentOfType<FunctionOpInterface>();
  if (!function)
    return load;
  LoadOp &first = loads[{function, load.getGlobalAttr()}];
  if (!first)
    first = load;
  Block &entry = function.front();
  if (first != &entry.front() && (first != load || load->getBlock() != &entry))
    first->moveBefore(&entry.front());
  if (first != load)
    maybeUnused.insert(load);
  return first;
}

Value Transfers::findSource(Value value, DeviceAttr device) {
  // A stop on the way changes nothing, unless it is `meta`, which drops data.
  while (getDevice(value) != device) {
    auto stop = value.getDefiningOp<TransferOp>();
    if (!stop || stop.getTarget().getKind() == DeviceKind::Meta)
      break;
    maybeUnused.insert(stop);
    value = stop.getInput();
  }
  auto load = value.getDefiningOp<LoadOp>();
  if (load && !load.getIsMutable() && getDevice(value) != device)
    return loadAtEntry(load);
  return value;
}

Value Transfers::decodeOn(Operation *op, DeviceAttr device, Location loc) {
  SmallVector<Value> operands = op->getOperands();
  for (Value &operand : operands)
    if (!matchPattern(operand, m_Constant()))
      operand = get(operand, device, loc);
  OpBuilder builder(op->getContext());
  builder.setInsertionPointAfter(op);
  Operation *copy = builder.clone(*op);
  copy->setOperands(operands);
  copy->setDiscardableAttr(kDeviceAttrName, device);
  maybeUnused.insert(op);
  return copy->getResult(0);
}

Value Transfers::get(Value value, DeviceAttr device, Location loc) {
  value = findSource(value, device);
  if (getDevice(value) == device)
    return value;
  if (Value copy = copies.lookup({value, device})) {
    if (auto transfer = copy.getDefiningOp<TransferOp>())
      moveAfterDefinition(transfer);
    return copy;
  }

  Value copy;
  if (isDecoded(value)) {
    copy = decodeOn(value.getDefiningOp(), device, loc);
  } else {
    OpBuilder builder(value.getContext());
    builder.setInsertionPointAfterValue(value);
    copy = TransferOp::create(builder, loc, value, device);
  }
  return copies[{value, device}] = copy;
}

void Transfers::adopt(TransferOp op) {
  DeviceAttr device = op.getTarget();
  Value source = findSource(op.getInput(), device);
  if (source == op.getInput() && getDevice(source) != device &&
      !isDecoded(source) && copies.try_emplace({source, device}, op).second) {
    if (op->getBlock() != source.getParentBlock())
      moveAfterDefinition(op);
    return;
  }
  op.replaceAllUsesWith(get(source, device, op.getLoc()));
  maybeUnused.insert(op);
}

void Transfers::eraseUnused() {
  DenseSet<Operation *> candidates(llvm::from_range, maybeUnused);
  SmallVector<Operation *> worklist = maybeUnused.takeVector();
  while (!worklist.empty()) {
    Operation *op = worklist.pop_back_val();
    if (!candidates.contains(op) || !op->use_empty())
      continue;
    for (Value operand : op->getOperands())
      worklist.push_back(operand.getDefiningOp());
    candidates.erase(op);
    op->erase();
  }
  copies.clear();
  loads.clear();
}
