//===- PlanMemory.cpp - From tensors to buffers, outside the kernels ------===//

#include "Arena.h"
#include "GlobalMemory.h"
#include "TensorBytes.h"
#include "qdq/Builders/DTypes.h"
#include "qdq/Codegen/Host/HostDialect.h"
#include "qdq/Codegen/Host/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MLProgram/IR/MLProgram.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::qdq::host {
#define GEN_PASS_DEF_PLANMEMORYPASS
#include "qdq/Codegen/Host/Passes.h.inc"
} // namespace mlir::qdq::host

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::host;

namespace {
class FunctionPlanner {
public:
  FunctionPlanner(func::FuncOp function, GlobalMemory &globals,
                  Convention &convention)
      : function(function), globals(globals), convention(convention),
        b(function.getLoc(), function),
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
  Attribute getMemberAttr(OpResult result, StringRef name);
  void bindFlags();
  void planArenas();
  /// `gpu` holds `to`, and the device of `tensor` holds `from`.
  void copy(Value tensor, Value from, Value to, DeviceAttr gpu);
  /// The words of `inputs`, and then of `results`, as a kernel takes them.
  SmallVector<Value> encode(ValueRange inputs, ValueRange results);
  Value readScalar(Value value);
  void launch(kernel::LaunchOp op);
  void callFallback(func::CallOp call);
  void repeat(kernel::RepeatOp op);
  void branch(kernel::BranchOp op);
  void emitSteps();
  void eraseTensors();

  func::FuncOp function;
  GlobalMemory &globals;
  Convention &convention;
  ImplicitLocOpBuilder b;
  Type bytesType;
  SymbolTableCollection symbols;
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
    else if (auto launch = dyn_cast<kernel::LaunchOp>(op);
             launch && launch.getInPlace())
      tensor = launch.getOutputs().front();
    else
      break;
  }
  return tensor;
}

bool FunctionPlanner::fillsBuffers(Operation *op) const {
  // State is copied when it is read, so that a later store leaves it alone.
  auto load = dyn_cast_if_present<ml_program::GlobalLoadOp>(op);
  return isa_and_present<kernel::LaunchOp, kernel::RepeatOp, kernel::BranchOp,
                         func::CallOp, TransferOp>(op) ||
         (load && globals.isState(load.getGlobal()));
}

LogicalResult FunctionPlanner::bindSources() {
  for (BlockArgument input : function.getArguments())
    if (isa<TensorType>(input.getType()))
      buffers[input] = convention.getInput(b, input);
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
  for (OpOperand &result : function.front().getTerminator()->getOpOperands())
    bind(result, convention.getOutput(b, result),
         convention.isOutputFree(result));
}

/// Of the op that gives a result of a launch, or null.
Attribute FunctionPlanner::getMemberAttr(OpResult result, StringRef name) {
  auto op = dyn_cast<kernel::LaunchOp>(result.getOwner());
  if (!op || !getGPU(op.getOperation()))
    return nullptr;
  return symbols.lookupNearestSymbolFrom<kernel::FuncOp>(op, op.getKernelAttr())
      .getMemberAttr(result.getResultNumber(), name);
}

/// All flags of a call lie side by side, so that they are cleared at once.
void FunctionPlanner::bindFlags() {
  llvm::MapVector<DeviceAttr, SmallVector<Value>> byGPU;
  for (auto op : function.getOps<kernel::LaunchOp>())
    for (OpResult result : op.getResults())
      if (getMemberAttr(result, kFlagsAttrName))
        byGPU[getGPU(result)].push_back(result);
  for (const auto &[gpu, flags] : byGPU) {
    SmallVector<Index> offsets = {Index(b, 0)};
    for (Value tensor : flags)
      offsets.push_back(offsets.back() +
                        getTensorBytes(b, tensor).roundUp(cuda::kChunkBytes));
    Value arena = callService(b, Service::ClearedArena, bytesType,
                              {offsets.back(), buildDeviceNumber(b, gpu)});
    for (auto [tensor, offset] : llvm::zip(flags, offsets))
      buffers[tensor] = memref::ViewOp::create(
          b, bytesType, arena, offset, Value(getTensorBytes(b, tensor)));
  }
}

void FunctionPlanner::planArenas() {
  // A destination only gives sizes, and needs no memory.
  DenseMap<Value, Operation *> lastReaders;
  for (Operation &op : function.front()) {
    ValueRange read = op.getOperands();
    if (isa<kernel::LaunchOp, kernel::BranchOp, func::CallOp>(op))
      read = read.drop_back(op.getNumResults());
    for (Value tensor : llvm::concat<Value>(read, ValueRange(op.getResults())))
      if (isa<TensorType>(tensor.getType()) && !getBuffer(tensor) &&
          (fillsBuffers(&op) ||
           isa<func::ReturnOp, ml_program::GlobalStoreOp>(op)))
        lastReaders[getRoot(tensor)] = &op;
  }

  llvm::MapVector<DeviceAttr, SmallVector<Lifetime>> byGPU;
  for (Operation &op : function.front())
    for (Value tensor : op.getResults())
      if (Operation *lastReader = lastReaders.lookup(tensor))
        byGPU[getGPU(tensor)].push_back({tensor, lastReader});
  for (const auto &[gpu, lifetimes] : byGPU)
    for (auto [lifetime, buffer] :
         llvm::zip_equal(lifetimes, planArena(b, convention, gpu, lifetimes)))
      buffers[lifetime.tensor] = buffer;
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

SmallVector<Value> FunctionPlanner::encode(ValueRange inputs,
                                           ValueRange results) {
  SmallVector<Value> words;
  for (Value value : llvm::concat<Value>(inputs, results)) {
    bool isTensor = isa<TensorType>(value.getType());
    words.push_back(isTensor ? getBuffer(value) : value);
    Sizes sizes = isTensor ? getSizes(b, value) : Sizes();
    if (auto axis = llvm::is_contained(results, value)
                        ? cast_if_present<IntegerAttr>(getMemberAttr(
                              cast<OpResult>(value), kAppendsAttrName))
                        : nullptr)
      sizes[axis.getInt()] = callService(b, Service::Capacity, b.getIndexType(),
                                         cast<Value>(sizes[axis.getInt()]));
    for (OpFoldResult size : sizes)
      if (auto dynamic = dyn_cast<Value>(size))
        words.push_back(dynamic);
  }
  return words;
}

/// One thread starts a kernel on a GPU, and runs a scatter that is all in
/// order.
static bool takesOneThread(kernel::LaunchOp op) {
  if (getGPU(op.getOperation()) || !op.getInPlace())
    return getGPU(op.getOperation()) != nullptr;
  auto callee = SymbolTable::lookupNearestSymbolFrom<kernel::FuncOp>(
      op, op.getKernelAttr());
  ScatterNest nest = (*callee.getOps<kernel::ScatterOp>().begin()).getNest();
  return llvm::none_of(llvm::seq<unsigned>(nest.loops.size()),
                       [&](unsigned loop) { return nest.isIndependent(loop); });
}

void FunctionPlanner::launch(kernel::LaunchOp op) {
  ValueRange inputs = op.getInputs(), results = op.getResults();
  Index touched(b, 0);
  for (Value value : llvm::concat<Value>(inputs, results))
    if (isa<TensorType>(value.getType()))
      touched = touched + getTensorBytes(b, value);
  SmallVector<Value> words = {takesOneThread(op) ? Index(b, 0) : touched};
  llvm::append_range(words, encode(inputs, results));
  callService(b, Service::Launch, nullptr, words, op.getKernelAttr());
}

void FunctionPlanner::callFallback(func::CallOp call) {
  ValueRange inputs = call.getOperands().drop_back(call.getNumResults());
  ValueRange results = call.getResults();
  SmallVector<Value> words;
  auto addNumber = [&](int64_t number) {
    words.push_back(buildIndex(b, number));
  };
  addNumber(*globals.findFallback(call));
  addNumber(inputs.size());
  addNumber(results.size());
  for (Value tensor : llvm::concat<Value>(inputs, results)) {
    RankedTensorType type = getTensorType(tensor);
    words.push_back(getBuffer(tensor));
    addNumber(llvm::to_underlying(
        getRuntimeDType(type.getElementType()).value_or(qdqrt::DType::U8)));
    addNumber(type.getRank());
    for (OpFoldResult size : getSizes(b, tensor))
      words.push_back(buildIndex(b, size));
  }
  callService(b, Service::Fallback, nullptr, words);
}

/// `value` is a scalar, or a tensor on the host with one element.
Value FunctionPlanner::readScalar(Value value) {
  if (!isa<TensorType>(value.getType()))
    return value;
  Type type = getElementTypeOrSelf(value);
  Value view =
      memref::ViewOp::create(b, MemRefType::get({}, getStorageType(type)),
                             getBuffer(value), buildIndex(b, 0), ValueRange());
  return buildCast(b, memref::LoadOp::create(b, view, ValueRange()), type);
}

/// The body updates the results in place.
void FunctionPlanner::repeat(kernel::RepeatOp op) {
  for (auto [init, result] : llvm::zip_equal(op.getOutputs(), op.getResults()))
    copy(init, getBuffer(init), getBuffer(result), getGPU(result));
  SmallVector<Value> words = encode(op.getInputs(), op.getResults());
  Value count = readScalar(op.getCount()), zero = buildIndex(b, 0);
  auto loop = scf::ForOp::create(b, zero, count, buildIndex(b, 1));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  words.insert(words.begin(), loop.getInductionVar());
  callService(b, Service::Call, nullptr, words, op.getBodyAttr());
}

void FunctionPlanner::branch(kernel::BranchOp op) {
  SmallVector<Value> words = encode(op.getInputs(), op.getResults());
  auto choice = scf::IfOp::create(b, readScalar(op.getCondition()),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(choice.thenBlock());
  callService(b, Service::Call, nullptr, words, op.getThenBodyAttr());
  b.setInsertionPointToStart(choice.elseBlock());
  callService(b, Service::Call, nullptr, words, op.getElseBodyAttr());
}

void FunctionPlanner::emitSteps() {
  for (Operation &op : llvm::make_early_inc_range(function.front())) {
    b.setInsertionPoint(&op);
    b.setLoc(op.getLoc());
    if (auto kernel = dyn_cast<kernel::LaunchOp>(op))
      launch(kernel);
    else if (auto call = dyn_cast<func::CallOp>(op))
      callFallback(call);
    else if (auto loop = dyn_cast<kernel::RepeatOp>(op))
      repeat(loop);
    else if (auto choice = dyn_cast<kernel::BranchOp>(op))
      branch(choice);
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
      size = convention.getInputSize(b, input, axis);
    dim.replaceAllUsesWith(size);
    dim.erase();
  }

  function.front().getTerminator()->setOperands({});
  for (Operation &op :
       llvm::make_early_inc_range(llvm::reverse(function.front())))
    if (llvm::any_of(op.getOperandTypes(), llvm::IsaPred<TensorType>) ||
        llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>) ||
        isa<kernel::KernelDialect>(op.getDialect()) || isOpTriviallyDead(&op))
      op.erase();
  function.front().eraseArguments(0, function.getNumArguments());
  function.setType(b.getFunctionType(function.front().getArgumentTypes(), {}));
  function->removeDiscardableAttr(kBodyAttrName);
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
  bindFlags();
  bindSinks();
  planArenas();
  emitSteps();
  eraseTensors();
  return success();
}

/// Whether the passes before this one have run.
static LogicalResult verifyKernelsAreFormed(func::FuncOp function,
                                            const GlobalMemory &globals) {
  for (Operation &op : function.getOps()) {
    auto dim = dyn_cast<tensor::DimOp>(op);
    auto call = dyn_cast<func::CallOp>(op);
    if (op.getNumRegions() > 0 || op.getNumSuccessors() > 0 ||
        (call && !globals.findFallback(call)) ||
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
struct PlanMemoryPass : host::impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    GlobalMemory globals(module);
    int64_t numBodies = 0;
    for (auto function : llvm::to_vector(module.getOps<func::FuncOp>())) {
      bool isBody = function->hasAttr(kBodyAttrName);
      if (!isBody && !function.isPublic())
        continue;
      if (failed(verifyKernelsAreFormed(function, globals)))
        return signalPassFailure();
      std::unique_ptr<Convention> convention =
          isBody ? createBodyConvention(function, numBodies++)
                 : createEntryConvention();
      if (failed(FunctionPlanner(function, globals, *convention).run()))
        return signalPassFailure();
    }
    for (Operation &op : llvm::make_early_inc_range(*module.getBody()))
      if (isa<ml_program::GlobalOp>(op) || op.hasAttr(kFallbackAttrName))
        op.erase();
  }
};
} // namespace
