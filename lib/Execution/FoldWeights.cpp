//===- FoldWeights.cpp - Quantizing the weights, once ---------------------===//

#include "qdq/Execution/FoldWeights.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Codegen/IR/Generics.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Execution/Executable.h"
#include "qdq/Execution/Interrupt.h"
#include "qdq/Program/RuntimeTypes.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace mlir::qdq;

/// Whether any element has every bit of `exponent` set.
template <typename Bits>
static bool hasFullExponent(const qdqrt::Bytes &bytes, Bits exponent) {
  ArrayRef elements(reinterpret_cast<const Bits *>(bytes.data()),
                    bytes.size() / sizeof(Bits));
  return llvm::count_if(elements,
                        [=](Bits x) { return (x & exponent) == exponent; }) > 0;
}

bool qdq::isFinite(const qdqrt::Tensor &tensor) {
  switch (tensor.type.dtype) {
  case qdqrt::DType::F32:
    return !hasFullExponent<uint32_t>(tensor.bytes, 0x7F800000);
  case qdqrt::DType::BF16:
    return !hasFullExponent<uint16_t>(tensor.bytes, 0x7F80);
  case qdqrt::DType::F16:
    return !hasFullExponent<uint16_t>(tensor.bytes, 0x7C00);
  default:
    return true;
  }
}

/// Runs `function`, which takes nothing, beside the globals that it reads.
static FailureOr<std::vector<qdqrt::Tensor>>
evaluate(func::FuncOp function, const Program &source,
         const qdqrt::RunOptions &options) {
  Program program{ModuleOp::create(function.getLoc()), source.weights};
  for (GlobalOp global : source.module.get().getOps<GlobalOp>())
    program.module->push_back(global.clone());
  SymbolTable(*program.module).insert(function);
  program.eraseUnusedWeights();
  // A code cannot hold these, and would pass for an ordinary number.
  for (const auto &[name, tensor] : program.weights)
    if (!isFinite(tensor))
      return emitError(function.getLoc())
             << "cannot quantize the weight '" << name
             << "': it holds NaN or infinity";

  Location loc = function.getLoc();
  FailureOr<Executable> executable =
      Executable::create(std::move(program.module));
  std::unique_ptr<qdqrt::Model> model =
      succeeded(executable) ? executable->load(program.weights, options)
                            : nullptr;
  std::vector<qdqrt::Tensor> results;
  if (!model ||
      failed(callRuntime(loc, [&] { results = model->run({}, options); })))
    return failure();
  return results;
}

/// Puts all that one result needs before anything for the next, so that their
/// floats share memory.
static void finishResultsInTurn(func::ReturnOp end) {
  DenseSet<Operation *> moved;
  BackwardSliceOptions options(
      [&](Operation *op) { return !moved.contains(op); });
  options.inclusive = true;
  options.omitUsesFromAbove = false;
  for (Value result : end.getOperands()) {
    llvm::SetVector<Operation *> slice;
    (void)getBackwardSlice(result, &slice, options);
    for (Operation *op : slice) {
      op->moveBefore(end);
      moved.insert(op);
    }
  }
}

static void moveToDisk(MutableArrayRef<qdqrt::Tensor> tensors) {
  constexpr size_t kAlignment = 64;
  size_t total = 0, offset = 0;
  for (const qdqrt::Tensor &tensor : tensors)
    total += llvm::alignTo(tensor.bytes.size(), kAlignment);
  auto file = qdqrt::Bytes::allocateOnDisk(total);
  for (qdqrt::Tensor &tensor : tensors) {
    qdqrt::Bytes place = file.slice(offset, tensor.bytes.size());
    llvm::copy(tensor.bytes.view(), place.data());
    offset += llvm::alignTo(place.size(), kAlignment);
    tensor.bytes = place;
  }
  file.evict();
}

/// Evaluates a few of `values` at a time, so that a large model needs the
/// memory of only a few layers. A batch ends only between two `sources`.
static FailureOr<std::vector<qdqrt::Tensor>>
evaluateInBatches(ArrayRef<Value> values,
                  const DenseMap<Value, StringAttr> &sources,
                  const Program &program, const qdqrt::RunOptions &options) {
  // Each batch costs a compilation.
  constexpr int64_t kBatchBytes = 256 << 20;
  int64_t total = llvm::sum_of(llvm::map_range(values, countTensorBytes)),
          done = 0;
  std::vector<qdqrt::Tensor> all;
  reportProgress(0, total);
  while (!values.empty()) {
    size_t count = 0;
    for (int64_t start = done;
         count < values.size() &&
         (done - start < kBatchBytes ||
          sources.at(values[count]) == sources.at(values[count - 1]));)
      done += countTensorBytes(values[count++]);
    Builder b(values[0].getContext());
    auto function = func::FuncOp::create(program.module.get().getLoc(), "fold",
                                         b.getFunctionType({}, {}));
    func::ReturnOp end = cloneComputation(values.take_front(count), function);
    function.setType(b.getFunctionType({}, end.getOperandTypes()));
    finishResultsInTurn(end);
    FailureOr<std::vector<qdqrt::Tensor>> tensors =
        evaluate(function, program, options);
    if (failed(tensors) ||
        (total > kBatchBytes && failed(callRuntime(values[0].getLoc(), [&] {
           moveToDisk(*tensors);
         }))))
      return failure();
    llvm::append_range(all, *tensors);
    values = values.drop_front(count);
    reportProgress(done, total);
  }
  return all;
}

/// Such as `fc.weight.codes`, or `forward.fc.linear0.lhs.scale`.
static std::string nameWeight(OpResult result, const Origin &origin) {
  Operation *op = result.getOwner();
  if (auto name = op->getAttrOfType<StringAttr>(kFoldedAttrName))
    return name.str();
  StringRef base =
      origin.weightName ? origin.weightName.getValue() : "constant";
  base.consume_back("_range");
  base.consume_back(".gptq");
  bool encodesScale = op->getOperand(0).getDefiningOp<ChooseParamsOp>();
  StringRef part = ".codes";
  if (isa<ChooseParamsOp>(op) && encodesScale)
    part = ".tensor_scale";
  else if (isa<ChooseParamsOp>(op) || encodesScale)
    part = result.getResultNumber() == 0 ? ".scale" : ".zero_point";
  else if (isa<FakeQuantOp, FakeQuantWidthsOp>(op))
    part = ".rounded";
  return (base + part).str();
}

static bool isFolded(Operation *op, const OriginAnalysis &origins) {
  bool narrowsScale = isa<arith::TruncFOp>(op) &&
                      op->getOperand(0).getDefiningOp<ChooseParamsOp>();
  return (isa<QuantizeOp, PackOp, ChooseParamsOp, FakeQuantOp,
              FakeQuantWidthsOp>(op) ||
          narrowsScale ||
          (op->hasAttr(kFoldedAttrName) && op->getNumResults() == 1 &&
           isa<RankedTensorType>(op->getResult(0).getType()))) &&
         origins.lookup(op->getResult(0)).isConstant &&
         getTensorType(op->getResult(0)).hasStaticShape();
}

LogicalResult qdq::foldWeights(Program &program,
                               const qdqrt::RunOptions &options) {
  ModuleOp module = *program.module;
  OriginAnalysis origins(module);
  SmallVector<Value> values;
  module.walk([&](Operation *op) {
    if (isFolded(op, origins))
      for (Value result : op->getResults())
        if (!llvm::all_of(result.getUsers(), [&](Operation *user) {
              return isFolded(user, origins);
            }))
          values.push_back(result);
  });
  if (values.empty())
    return success();

  // What comes of one weight shares its floats, and its search for scales.
  llvm::MapVector<StringAttr, SmallVector<Value>> byWeight;
  for (Value value : values)
    byWeight[origins.lookup(value).weightName].push_back(value);
  values.clear();
  for (const auto &[name, own] : byWeight)
    llvm::append_range(values, own);

  OpBuilder b(module.getContext());
  // A copy of it all tells which values are computed alike.
  OwningOpRef<func::FuncOp> function =
      func::FuncOp::create(module.getLoc(), "fold", b.getFunctionType({}, {}));
  SmallVector<Value> copies(cloneComputation(values, *function).getOperands());
  llvm::SetVector<Value> distinct(copies.begin(), copies.end());
  DenseMap<Value, StringAttr> sources;
  for (auto [value, copy] : llvm::zip_equal(values, copies))
    sources[copy] = origins.lookup(value).weightName;
  FailureOr<std::vector<qdqrt::Tensor>> tensors =
      evaluateInBatches(distinct.getArrayRef(), sources, program, options);
  if (failed(tensors))
    return failure();

  SymbolTable symbols(module);
  Block::iterator firstFunction =
      llvm::find_if_not(*module.getBody(), llvm::IsaPred<GlobalOp>);
  DenseMap<Value, GlobalOp> globals;
  for (auto [value, copy] : llvm::zip_equal(values, copies)) {
    Origin origin = origins.lookup(value);
    GlobalOp &global = globals[copy];
    if (!global) {
      b.clearInsertionPoint();
      global = GlobalOp::create(
          b, value.getLoc(), nameWeight(cast<OpResult>(value), origin),
          getTensorType(value), /*isMutable=*/false, nullptr);
      if (origin.device)
        global->setDiscardableAttr(kDeviceAttrName, origin.device);
      program.weights[symbols.insert(global, firstFunction).str()] =
          (*tensors)[globals.size() - 1];
    }
    b.setInsertionPointAfterValue(value);
    value.replaceAllUsesWith(LoadOp::create(b, value.getLoc(), global));
  }
  program.eraseUnusedWeights();
  return success();
}
