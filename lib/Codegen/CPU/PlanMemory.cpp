//===- PlanMemory.cpp - From tensors to buffers, outside the kernels ------===//

#include "GlobalMemory.h"
#include "Layout.h"
#include "qdq/Codegen/CPU/CPUDialect.h"
#include "qdq/Codegen/CPU/Passes.h"
#include "qdq/Codegen/Common/KernelBuilder.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Utils/RuntimeTypes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq::cpu {
#define GEN_PASS_DEF_PLANMEMORYPASS
#include "qdq/Codegen/CPU/Passes.h.inc"
} // namespace mlir::qdq::cpu

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::cpu;

/// A warp's read of adjacent words then stays in one line of the cache.
static constexpr int64_t kDeviceAlignment = 128;

namespace {
class FunctionPlanner {
public:
  FunctionPlanner(func::FuncOp function, GlobalMemory &globals)
      : function(function), globals(globals), b(function.getLoc(), function),
        bytesType(getBytesType(function.getContext())) {}

  LogicalResult run();

private:
  /// Whether the results of `op` need memory of their own.
  bool fillsBuffers(Operation *op) const;
  Value getBuffer(Value tensor) const {
    return buffers.lookup(getRoot(tensor));
  }
  static Value getRoot(Value tensor);

  LogicalResult bindSources();
  void bindSinks();
  void planArenas();
  void planArena(DeviceAttr gpu,
                 const DenseMap<Value, Operation *> &lastReaders);
  /// `gpu` holds `to`, and the device of `tensor` holds `from`.
  void copy(Value tensor, Value from, Value to, DeviceAttr gpu);
  void launch(func::CallOp call);
  void emitSteps();
  void eraseTensors();

  func::FuncOp function;
  GlobalMemory &globals;
  ImplicitLocOpBuilder b;
  Type bytesType;
  /// By root.
  DenseMap<Value, Value> buffers;
  /// Where each returned or stored tensor has to end up.
  DenseMap<OpOperand *, Value> sinks;
};
} // namespace

/// The tensor whose memory `tensor` shares.
Value FunctionPlanner::getRoot(Value tensor) {
  while (Operation *op = tensor.getDefiningOp()) {
    if (auto reshape = dyn_cast<tensor::ReshapeOp>(op))
      tensor = reshape.getSource();
    else if (op->hasAttr(kInPlaceAttrName))
      tensor = op->getOperands().back();
    else
      break;
  }
  return tensor;
}

bool FunctionPlanner::fillsBuffers(Operation *op) const {
  // State is copied when it is read, so that a later store leaves it alone.
  auto load = dyn_cast_if_present<ml_program::GlobalLoadOp>(op);
  return isa_and_present<func::CallOp, TransferOp>(op) ||
         (load && globals.isState(load.getGlobal()));
}

LogicalResult FunctionPlanner::bindSources() {
  for (BlockArgument input : function.getArguments())
    buffers[input] = callService(b, Service::Input, bytesType,
                                 buildIndex(b, input.getArgNumber()));
  for (Operation &op : function.front()) {
    if (op.getNumResults() != 1 || fillsBuffers(&op) ||
        !isa<TensorType>(op.getResult(0).getType()))
      continue;
    Value tensor = op.getResult(0);
    if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
      buffers[tensor] = globals.getConstant(b, constant.getValue());
      if (!buffers[tensor])
        return failure();
    } else if (auto name = op.getAttrOfType<SymbolRefAttr>("global")) {
      buffers[tensor] = globals.getGlobal(b, name, tensor);
    }
  }
  return success();
}

void FunctionPlanner::bindSinks() {
  auto bind = [&](OpOperand &operand, Value sink, bool mayWriteEarly) {
    sinks[&operand] = sink;
    Value root = getRoot(operand.get());
    if (mayWriteEarly && fillsBuffers(root.getDefiningOp()))
      buffers.try_emplace(root, sink);
  };
  for (auto store : function.getOps<ml_program::GlobalStoreOp>())
    bind(store.getValueMutable(),
         globals.getGlobal(b, store.getGlobal(), store.getValue()),
         !globals.isState(store.getGlobal()));
  for (OpOperand &result : function.front().getTerminator()->getOpOperands()) {
    SmallVector<Value> words = {buildIndex(b, result.getOperandNumber())};
    for (OpFoldResult size : getSizes(b, result.get()))
      words.push_back(buildIndex(b, size));
    bind(result, callService(b, Service::Output, bytesType, words), true);
  }
}

/// A guess at a tensor's bytes, to put tensors of like size in one slot.
static double estimateBytes(Value tensor) {
  constexpr int64_t kTypicalSize = 32;
  RankedTensorType type = getTensorType(tensor);
  auto bytes = static_cast<double>(getByteWidth(type.getElementType()));
  for (int64_t size : type.getShape())
    bytes *=
        static_cast<double>(ShapedType::isDynamic(size) ? kTypicalSize : size);
  return bytes;
}

void FunctionPlanner::planArenas() {
  // A destination only gives sizes, and needs no memory.
  DenseMap<Value, Operation *> lastReaders;
  for (Operation &op : function.front()) {
    ValueRange read = op.getOperands();
    if (op.hasAttr(kDestinationsAttrName))
      read = read.drop_back(op.getNumResults());
    for (Value tensor : llvm::concat<Value>(read, ValueRange(op.getResults())))
      if (isa<TensorType>(tensor.getType()) && !getBuffer(tensor) &&
          (fillsBuffers(&op) ||
           isa<func::ReturnOp, ml_program::GlobalStoreOp>(op)))
        lastReaders[getRoot(tensor)] = &op;
  }

  llvm::SetVector<DeviceAttr> gpus;
  for (Operation &op : function.front())
    for (Value tensor : op.getResults())
      if (lastReaders.contains(tensor))
        gpus.insert(getGPU(tensor));
  for (DeviceAttr gpu : gpus)
    planArena(gpu, lastReaders);
}

void FunctionPlanner::planArena(
    DeviceAttr gpu, const DenseMap<Value, Operation *> &lastReaders) {
  struct Slot {
    SmallVector<Value> tensors;
    double estimate = 0;
  };
  std::vector<Slot> slots;
  for (Operation &op : function.front()) {
    for (Value tensor : op.getResults()) {
      if (!lastReaders.contains(tensor) || getGPU(tensor) != gpu)
        continue;
      double estimate = estimateBytes(tensor);
      Slot *best = nullptr;
      for (Slot &slot : slots)
        if (lastReaders.lookup(slot.tensors.back())->isBeforeInBlock(&op) &&
            (!best || std::abs(slot.estimate - estimate) <
                          std::abs(best->estimate - estimate)))
          best = &slot;
      best = best ? best : &slots.emplace_back();
      best->tensors.push_back(tensor);
      best->estimate = std::max(best->estimate, estimate);
    }
  }

  SmallVector<Index> offsets = {Index(b, 0)};
  for (const Slot &slot : slots) {
    Index bytes(b, 0);
    for (Value tensor : slot.tensors)
      bytes = bytes.max(getTensorBytes(b, tensor));
    offsets.push_back(offsets.back() +
                      bytes.roundUp(gpu ? kDeviceAlignment : kCacheLine));
  }
  Value arena =
      gpu ? callService(b, Service::DeviceArena, bytesType,
                        {offsets.back(), buildDeviceNumber(b, gpu)})
          : callService(b, Service::Arena, bytesType, {offsets.back()});
  for (auto [index, slot] : llvm::enumerate(slots)) {
    Value view = memref::ViewOp::create(b, bytesType, arena, offsets[index],
                                        {offsets[index + 1] - offsets[index]});
    for (Value tensor : slot.tensors)
      buffers[tensor] = view;
  }
}

void FunctionPlanner::copy(Value tensor, Value from, Value to, DeviceAttr gpu) {
  if (from == to)
    return;
  Value bytes = getTensorBytes(b, tensor);
  if (gpu || getGPU(tensor)) {
    callService(b, Service::Copy, nullptr,
                {to, buildDeviceNumber(b, gpu), from,
                 buildDeviceNumber(b, getGPU(tensor)), bytes});
    return;
  }
  Value start = buildIndex(b, 0);
  Value source = memref::ViewOp::create(b, bytesType, from, start, bytes);
  memref::CopyOp::create(
      b, source, memref::ViewOp::create(b, bytesType, to, start, bytes));
}

/// One thread starts a kernel on a GPU, and runs a scatter that is all in
/// order.
static bool takesOneThread(func::CallOp call) {
  if (getGPU(call))
    return true;
  if (!call->hasAttr(kInPlaceAttrName))
    return false;
  auto kernel = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      call, call.getCalleeAttr());
  std::optional<ScatterNest> nest = ScatterNest::match(getFirstMember(kernel));
  return nest && llvm::none_of(
                     llvm::seq<unsigned>(nest->loops.size()),
                     [&](unsigned loop) { return nest->isIndependent(loop); });
}

void FunctionPlanner::launch(func::CallOp call) {
  std::optional<int64_t> fallback = globals.findFallback(call);
  unsigned numInputs = call.getNumOperands() - call.getNumResults();
  SmallVector<Value> operands(call.getOperands().take_front(numInputs));
  llvm::append_range(operands, call.getResults());

  SmallVector<Value> words;
  Index touched(b, 0);
  for (Value operand : operands) {
    auto type = dyn_cast<RankedTensorType>(operand.getType());
    words.push_back(type ? getBuffer(operand) : operand);
    if (!type)
      continue;
    touched = touched + getTensorBytes(b, operand);
    if (fallback) {
      qdqrt::DType dtype =
          getRuntimeDType(type.getElementType()).value_or(qdqrt::DType::U8);
      words.push_back(buildIndex(b, llvm::to_underlying(dtype)));
      words.push_back(buildIndex(b, type.getRank()));
    }
    for (OpFoldResult size : getSizes(b, operand))
      if (fallback || isa<Value>(size))
        words.push_back(buildIndex(b, size));
  }

  if (fallback) {
    words.insert(words.begin(),
                 {buildIndex(b, *fallback), buildIndex(b, numInputs),
                  buildIndex(b, call.getNumResults())});
    callService(b, Service::Fallback, nullptr, words);
  } else {
    words.insert(words.begin(), takesOneThread(call) ? Index(b, 0) : touched);
    callService(b, Service::Launch, nullptr, words, call.getCalleeAttr());
  }
}

void FunctionPlanner::emitSteps() {
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    b.setInsertionPoint(&op);
    b.setLoc(op.getLoc());
    if (auto call = dyn_cast<func::CallOp>(op))
      launch(call);
    else if (auto transfer = dyn_cast<TransferOp>(op))
      copy(transfer.getInput(), getBuffer(transfer.getInput()),
           getBuffer(transfer), getGPU(transfer.getResult()));
    else if (auto load = dyn_cast<ml_program::GlobalLoadOp>(op);
             load && fillsBuffers(load))
      copy(load, globals.getGlobal(b, load.getGlobal(), load), getBuffer(load),
           nullptr);
    for (OpOperand &operand : op.getOpOperands())
      if (Value sink = sinks.lookup(&operand))
        copy(operand.get(), getBuffer(operand.get()), sink,
             getGPU(operand.get()));
  }
}

void FunctionPlanner::eraseTensors() {
  DenseMap<std::pair<Value, int64_t>, Value> inputSizes;
  for (auto dim :
       llvm::make_early_inc_range(function.getOps<tensor::DimOp>())) {
    auto input = cast<BlockArgument>(dim.getSource());
    int64_t axis = dim.getConstantIndex().value_or(0);
    Value &size = inputSizes[{input, axis}];
    b.setInsertionPointToStart(&function.front());
    if (!size)
      size = callService(
          b, Service::InputSize, b.getIndexType(),
          {buildIndex(b, input.getArgNumber()), buildIndex(b, axis)});
    dim.replaceAllUsesWith(size);
    dim.erase();
  }

  function.front().getTerminator()->setOperands({});
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (llvm::any_of(op.getOperandTypes(), llvm::IsaPred<TensorType>) ||
        llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>) ||
        isOpTriviallyDead(&op))
      op.erase();
  function.front().eraseArguments(0, function.getNumArguments());
  function.setType(b.getFunctionType({}, {}));
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
}

LogicalResult FunctionPlanner::run() {
  // Kernel formation left all sizes and their checks before the first step.
  b.setInsertionPoint(&*llvm::find_if(function.front(), [&](Operation &op) {
    return fillsBuffers(&op) ||
           isa<func::ReturnOp, ml_program::GlobalStoreOp>(op);
  }));
  if (failed(bindSources()))
    return failure();
  bindSinks();
  planArenas();
  emitSteps();
  eraseTensors();
  return success();
}

/// Whether the passes before this one have run.
static LogicalResult verifyKernelsAreFormed(func::FuncOp function) {
  for (Operation &op : function.getOps()) {
    auto dim = dyn_cast<tensor::DimOp>(op);
    if (op.getNumRegions() > 0 || op.getNumSuccessors() > 0 ||
        (isa<func::CallOp>(op) && !op.hasAttr(kDestinationsAttrName)) ||
        (dim && !isa<BlockArgument>(dim.getSource())) ||
        (isa<QDQDialect>(op.getDialect()) && !isa<TransferOp>(op)) ||
        op.getName().getDialectNamespace() == "aten")
      return emitError(op.getLoc())
             << "'" << op.getName() << "' is not in a kernel; run "
             << "qdq-normalize-linalg and qdq-form-kernels first";
  }
  return success();
}

namespace {
struct PlanMemoryPass : cpu::impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    GlobalMemory globals(module);
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>()))
      if (function.isPublic() &&
          (failed(verifyKernelsAreFormed(function)) ||
           failed(FunctionPlanner(function, globals).run())))
        return signalPassFailure();
    for (Operation &op : llvm::make_early_inc_range(*module.getBody()))
      if (isa<ml_program::GlobalOp>(op) || op.hasAttr(kFallbackAttrName))
        op.erase();
  }
};
} // namespace
