//===- AssignDevices.cpp - Where each generic op runs ---------------------===//

#include "qdq/Builders/Scatter.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/CUDA/Passes.h"
#include "qdq/Codegen/IR/Kernel.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::qdq::cuda {
#define GEN_PASS_DEF_ASSIGNDEVICESPASS
#include "qdq/Codegen/CUDA/Passes.h.inc"
} // namespace mlir::qdq::cuda

using namespace mlir;
using namespace mlir::qdq;

namespace {
class DeviceAssigner {
public:
  explicit DeviceAssigner(func::FuncOp function)
      : function(function), b(function),
        cpu(DeviceAttr::get(b.getContext(), DeviceKind::CPU, 0)) {}

  void run();

private:
  DeviceAttr vote(Operation *op) const;
  DeviceAttr getDefaultDevice() const;
  void followInputs(Operation *op);
  void placeResults(func::ReturnOp end);
  DeviceAttr getWantedDevice(OpOperand &use) const;
  Value bring(Value tensor, DeviceAttr device);
  void serveReaders(Value tensor);

  func::FuncOp function;
  OpBuilder b;
  DeviceAttr cpu;
  /// Of the tensors that depend on an input, and of the copies of the others.
  DenseMap<Value, DeviceAttr> devices;
};
} // namespace

/// Whether `op`, which may be null, can be repeated on any device.
static bool isPortable(Operation *op) {
  return isa_and_present<linalg::GenericOp, tensor::ReshapeOp>(op) ||
         isScatter(op);
}

static bool isControlFlow(Operation *op) {
  return isa<kernel::RepeatOp, kernel::BranchOp>(op);
}

/// Has the bodies that `op` calls take and give all tensors on `device`. They
/// follow their caller in the module, and so get their devices after it.
static void placeBodies(Operation *op, DeviceAttr device) {
  op->getAttrDictionary().walk([&](FlatSymbolRefAttr name) {
    auto body = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(op, name);
    for (auto [number, type] : llvm::enumerate(body.getArgumentTypes()))
      if (isa<TensorType>(type))
        body.setArgAttr(number, kDeviceAttrName, device);
    for (unsigned number : llvm::seq(body.getNumResults()))
      body.setResultAttr(number, kDeviceAttrName, device);
  });
}

/// A GPU wins, since the verifier lets only single numbers on the CPU meet it.
DeviceAttr DeviceAssigner::vote(Operation *op) const {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  DeviceAttr chosen;
  for (Value input : inputs)
    if (DeviceAttr device = devices.lookup(input);
        device && (!chosen || chosen == cpu))
      chosen = device;
  return chosen;
}

/// For what depends on no input.
DeviceAttr DeviceAssigner::getDefaultDevice() const {
  DeviceAttr named = findGPU(function);
  return named ? named : DeviceAttr::get(b.getContext(), DeviceKind::CUDA, 0);
}

void DeviceAssigner::followInputs(Operation *op) {
  DeviceAttr device = vote(op);
  if (auto transfer = dyn_cast<TransferOp>(op)) {
    if (device && device != transfer.getTarget()) {
      devices[transfer] = transfer.getTarget();
      return;
    }
    transfer.replaceAllUsesWith(transfer.getInput());
    transfer.erase();
  } else if (device && isPortable(op)) {
    devices[op->getResult(0)] = device;
    setGPU(op, device);
  } else if (isControlFlow(op)) {
    device = device ? device : getDefaultDevice();
    for (Value result : op->getResults())
      devices[result] = device;
    setGPU(op, device);
    placeBodies(op, device);
  } else if (device && isa<func::CallOp>(op)) {
    for (Value result : op->getResults()) {
      devices[result] = cpu;
      Value moved = bring(result, device);
      result.replaceAllUsesExcept(moved, moved.getDefiningOp());
    }
  }
}

void DeviceAssigner::placeResults(func::ReturnOp end) {
  for (auto [index, result] : llvm::enumerate(end.getOperands())) {
    if (function.getResultAttr(index, kDeviceAttrName))
      continue;
    function.setResultAttr(index, kDeviceAttrName,
                           devices.lookup_or(result, getDefaultDevice()));
  }
}

/// Null for a use that reads no element, or reads them wherever they are.
DeviceAttr DeviceAssigner::getWantedDevice(OpOperand &use) const {
  func::FuncOp parent = function;
  Operation *user = parent.front().findAncestorOpInBlock(*use.getOwner());
  bool isReshape = isa<tensor::ReshapeOp>(user);
  if (isa<func::ReturnOp>(user))
    return parent.getResultAttrOfType<DeviceAttr>(use.getOperandNumber(),
                                                  kDeviceAttrName);
  if (isa<tensor::DimOp, TransferOp>(user) ||
      (isReshape ? use.getOperandNumber() != 0
                 : use.get().getDefiningOp<tensor::EmptyOp>() != nullptr))
    return nullptr;
  // The host reads the first operand, a count or a condition.
  if (isControlFlow(user) && use.getOperandNumber() > 0 && getGPU(user))
    return getGPU(user);
  return isPortable(user) ? devices.lookup(user->getResult(0)) : cpu;
}

Value DeviceAssigner::bring(Value tensor, DeviceAttr device) {
  Operation *op = tensor.getDefiningOp();
  b.setInsertionPointAfterValue(tensor);
  Value copy;
  if (!devices.contains(tensor) && isPortable(op)) {
    copy = b.clone(*op)->getResult(0);
    setGPU(copy.getDefiningOp(), device);
  } else if (devices.lookup_or(tensor, cpu) == device) {
    return tensor;
  } else if (isa_and_present<TransferOp>(op) &&
             devices.lookup(op->getOperand(0)) == device) {
    return op->getOperand(0);
  } else {
    copy = TransferOp::create(b, tensor.getLoc(), tensor, device);
  }
  devices[copy] = device;
  return copy;
}

void DeviceAssigner::serveReaders(Value tensor) {
  llvm::SmallMapVector<DeviceAttr, SmallVector<OpOperand *>, 2> readers;
  if (isa<TensorType>(tensor.getType()))
    for (OpOperand &use : tensor.getUses())
      if (DeviceAttr device = getWantedDevice(use))
        readers[device].push_back(&use);
  for (auto &[device, uses] : readers) {
    Value copy = bring(tensor, device);
    for (OpOperand *use : uses)
      use->set(copy);
  }
}

void DeviceAssigner::run() {
  Block &block = function.front();
  for (Value input : block.getArguments()) {
    DeviceAttr device = getDeclaredDevice(input);
    if (isa<TensorType>(input.getType()))
      devices[input] = device ? device : cpu;
  }
  for (Operation &op : llvm::make_early_inc_range(block))
    followInputs(&op);
  placeResults(cast<func::ReturnOp>(block.getTerminator()));

  // Backwards, so that each reader has its device by then.
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(llvm::reverse(block)))) {
    for (Value result : op->getResults())
      serveReaders(result);
    if (isPortable(op) && op->use_empty())
      op->erase();
  }
  for (Value input : block.getArguments())
    serveReaders(input);
  eraseDeadOps(function);
}

namespace {
struct AssignDevicesPass
    : cuda::impl::AssignDevicesPassBase<AssignDevicesPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.getBody().hasOneBlock())
        DeviceAssigner(function).run();
  }
};
} // namespace
