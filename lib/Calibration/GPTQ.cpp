//===- GPTQ.cpp - Rounding weights for their inputs -----------------------===//

#include "ErrorFeedback.h"
#include "Methods.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Calibration/Passes.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Execution/EmbedWeights.h"
#include "qdq/Execution/Interrupt.h"
#include "qdq/Interfaces/Roles.h"
#include "qdq/Program/RuntimeTypes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <deque>

namespace mlir::qdq {
#define GEN_PASS_DEF_GPTQPASS
#include "qdq/Calibration/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

/// One run over the batches serves a stage of layers, which makes up for the
/// errors of the stages before. There are about so many, within these sizes.
static constexpr int64_t kNumStages = 8;
static constexpr int64_t kLeastStageBytes = int64_t{16} << 20,
                         kMostStageBytes = int64_t{512} << 20;
/// The time of a search grows with the length of a group.
static constexpr int64_t kLongestSearchedGroup = 128;

namespace {
/// A weight, with its quantizers and its inputs in every variant.
struct RoundedWeight {
  RankedTensorType getType() { return FakeQuantOp(quantizers[0]).getType(); }
  int64_t getNumFeatures() { return getType().getDimSize(axis); }
  int64_t countBytes() {
    return 4 * (2 * getNumFeatures() * getNumFeatures() +
                getType().getNumElements());
  }

  llvm::SetVector<FakeQuantOp> quantizers;
  /// Of the sum.
  int64_t axis = 0;
  llvm::SetVector<std::pair<Value, int64_t>> inputs;
  StringAttr name;

  /// These are filled while the batches run.
  std::unique_ptr<MomentCollector> moments;
  std::vector<float> values, scales, zeroPoints;
};

struct Solution {
  qdqrt::Tensor values;
  /// In bf16. Without any, the values lie on the grid of the former weight.
  std::optional<qdqrt::Tensor> scales;
};

class WeightRounder {
public:
  WeightRounder(ModuleOp module, qdqrt::TensorMap &weights,
                const qdqrt::RunOptions &options)
      : module(module), symbols(module), weights(weights), options(options),
        original(cast<ModuleOp>(module->clone(originals))) {}

  LogicalResult runStage(MutableArrayRef<RoundedWeight> stage,
                         const Batches &batches);

private:
  /// Null after an error.
  const FeedbackKernels *getKernels(FakeQuantOp op);
  GlobalOp store(RoundedWeight &weight, StringRef suffix, RankedTensorType type,
                 qdqrt::Tensor tensor);
  void replace(RoundedWeight &weight, Solution solution);

  ModuleOp module;
  SymbolTable symbols;
  qdqrt::TensorMap &weights;
  const qdqrt::RunOptions &options;
  /// The module before any weight was replaced, and its values.
  IRMapping originals;
  OwningOpRef<ModuleOp> original;
  bool hasReplaced = false;
  /// By the format, and by whether there is a zero point.
  std::map<std::pair<const void *, bool>, FeedbackKernels> kernels;
};
} // namespace

/// In the order of their first use.
static std::vector<RoundedWeight> findWeightsToRound(ModuleOp module) {
  OriginAnalysis origins(module);
  SmallVector<Value> quantized;
  SmallVector<std::tuple<int64_t, Value, int64_t>> uses;
  auto note = [&](const Contraction &product, Factor weight, Factor input) {
    auto op = skipMoves(weight.operand->get()).getDefiningOp<FakeQuantOp>();
    std::optional<int64_t> own = product.getSummedAxis(weight),
                           other = product.getSummedAxis(input);
    if (!op || !op->hasAttr(kGPTQAttrName) || !own || !other ||
        !origins.lookup(op).isConstant || !op.getType().hasStaticShape() ||
        op.getType().getNumElements() == 0 ||
        op.getType().getDimSize(*own) !=
            getTensorType(input.operand->get()).getDimSize(*other))
      return;
    quantized.push_back(op);
    // Before its own quantizer, which may still lack a range.
    Value source = skipMoves(input.operand->get());
    if (auto quantizer = source.getDefiningOp<FakeQuantOp>())
      source = quantizer.getInput();
    uses.emplace_back(*own, source, *other);
  };
  module.walk([&](ContractionRole op) {
    if (std::optional<Contraction> product = op.getContraction()) {
      note(*product, product->lhs, product->rhs);
      note(*product, product->rhs, product->lhs);
    }
  });

  // Weights that are computed alike share one copy there.
  OwningOpRef<func::FuncOp> scratch =
      func::FuncOp::create(module.getLoc(), "weights",
                           FunctionType::get(module.getContext(), {}, {}));
  func::ReturnOp copies = cloneComputation(quantized, *scratch);
  llvm::MapVector<Value, RoundedWeight> found;
  for (auto [value, copy, use] :
       llvm::zip_equal(quantized, copies.getOperands(), uses)) {
    auto [axis, input, inputAxis] = use;
    RoundedWeight &weight = found[copy];
    if (weight.quantizers.empty())
      weight.axis = axis;
    weight.name = origins.lookup(value).weightName;
    weight.quantizers.insert(value.getDefiningOp<FakeQuantOp>());
    if (axis == weight.axis)
      weight.inputs.insert({input, inputAxis});
  }
  std::vector<RoundedWeight> result;
  for (auto &[copy, weight] : found)
    result.push_back(std::move(weight));
  return result;
}

/// Calls `visit(element, index)` for each element of `matrix`, whose rows run
/// along `axis` of a tensor of `shape`. The index is that in the tensor.
template <typename Visit>
static void forEachElement(Matrix &matrix, ArrayRef<int64_t> shape,
                           int64_t axis, Visit visit) {
  int64_t stride = computeProduct(shape.drop_front(axis + 1)), index = 0;
  for (int64_t column = 0; column < matrix.columns; column += stride)
    for (int64_t row = 0; row < matrix.rows; ++row)
      for (float &element : matrix[row].slice(column, stride))
        visit(element, index++);
}

static Grid readGrid(RoundedWeight &weight) {
  FakeQuantOp op = weight.quantizers[0];
  RankedTensorType params = op.getScale().getType();
  SmallVector<int64_t> strides = computeStrides(params.getShape());
  Grid grid;
  // The offset of each column's parameters, and that from group to group.
  SmallVector<int64_t> offsets = {0};
  int64_t step = 0;
  for (auto [axis, size] : llvm::enumerate(op.getType().getShape())) {
    int64_t length = op.getBlock() ? op.getBlockAttr()[axis] : kWholeAxis;
    int64_t stride = length == kWholeAxis ? 0 : strides[axis];
    length = length == kWholeAxis ? size : std::min(length, size);
    if (static_cast<int64_t>(axis) == weight.axis) {
      std::tie(grid.groupLength, step) = std::pair(length, stride);
      continue;
    }
    for (int64_t outer : std::exchange(offsets, {}))
      for (int64_t index = 0; index < size; ++index)
        offsets.push_back(outer + index / length * stride);
  }
  auto spread = [&](ArrayRef<float> values) {
    Matrix matrix(
        llvm::divideCeilSigned(weight.getNumFeatures(), grid.groupLength),
        static_cast<int64_t>(offsets.size()));
    for (int64_t row = 0; row < matrix.rows && !values.empty(); ++row)
      for (auto [value, offset] : llvm::zip_equal(matrix[row], offsets))
        value = values[row * step + offset];
    return matrix;
  };
  grid.scales = spread(weight.scales);
  grid.zeroPoints = spread(weight.zeroPoints);
  grid.searchesScales = isSearchedScale(op.getScale()) && op.getBlock() &&
                        !op.getFormat().getScaleFormat() &&
                        grid.groupLength <= kLongestSearchedGroup &&
                        grid.scales.values.size() == weight.scales.size();
  return grid;
}

static Solution solve(RoundedWeight &weight, const FeedbackKernels &kernels) {
  RankedTensorType type = weight.getType();
  Matrix matrix(weight.getNumFeatures(),
                type.getNumElements() / weight.getNumFeatures());
  forEachElement(matrix, type.getShape(), weight.axis,
                 [&](float &x, int64_t index) { x = weight.values[index]; });
  weight.values = std::vector<float>();
  Grid grid = readGrid(weight);
  roundWithFeedback(matrix, weight.moments->finish(), grid, kernels);

  Solution solution{
      qdqrt::Tensor::allocate({qdqrt::DType::F32, type.getShape().vec()}),
      std::nullopt};
  float *values = Floats(solution.values).values.data();
  forEachElement(matrix, type.getShape(), weight.axis,
                 [&](float x, int64_t index) { values[index] = x; });
  if (grid.searchesScales) {
    ArrayRef<int64_t> shape =
        FakeQuantOp(weight.quantizers[0]).getScale().getType().getShape();
    solution.scales =
        qdqrt::Tensor::allocate({qdqrt::DType::BF16, shape.vec()});
    auto *bits = reinterpret_cast<uint16_t *>(solution.scales->bytes.data());
    forEachElement(grid.scales, shape, weight.axis,
                   [&](float x, int64_t index) {
                     bits[index] = llvm::bit_cast<uint32_t>(x) >> 16;
                   });
  }
  return solution;
}

const FeedbackKernels *WeightRounder::getKernels(FakeQuantOp op) {
  std::pair key(op.getFormat().getAsOpaquePointer(),
                op.getZeroPoint() != nullptr);
  if (auto known = kernels.find(key); known != kernels.end())
    return &known->second;
  FailureOr<FeedbackKernels> created =
      FeedbackKernels::create(op, findCalibrationGpu(module, weights), options);
  if (failed(created))
    return nullptr;
  return &kernels.emplace(key, std::move(*created)).first->second;
}

GlobalOp WeightRounder::store(RoundedWeight &weight, StringRef suffix,
                              RankedTensorType type, qdqrt::Tensor tensor) {
  FakeQuantOp first = weight.quantizers[0];
  ImplicitLocOpBuilder b(first.getLoc(), first.getContext());
  auto global = GlobalOp::create(
      b, (weight.name ? weight.name.str() : "constant") + suffix.str(), type,
      /*isMutable=*/false, nullptr);
  if (Attribute device = first->getDiscardableAttr(kDeviceAttrName))
    global->setDiscardableAttr(kDeviceAttrName, device);
  weights[symbols.insert(global, module.begin()).str()] = std::move(tensor);
  return global;
}

void WeightRounder::replace(RoundedWeight &weight, Solution solution) {
  hasReplaced = true;
  FakeQuantOp first = weight.quantizers[0];
  ImplicitLocOpBuilder b(first.getLoc(), first.getContext());
  GlobalOp values =
               store(weight, ".gptq", first.getType().clone(b.getF32Type()),
                     std::move(solution.values)),
           scales;
  if (solution.scales)
    scales = store(weight, ".scale",
                   first.getScale().getType().clone(b.getBF16Type()),
                   std::move(*solution.scales));
  for (FakeQuantOp op : weight.quantizers) {
    b.setInsertionPoint(op);
    op.getInputMutable().assign(buildFloatCast(b, LoadOp::create(b, values),
                                               op.getType().getElementType()));
    if (scales)
      op.getScaleMutable().assign(
          buildFloatCast(b, LoadOp::create(b, scales), b.getF32Type()));
  }
}

LogicalResult WeightRounder::runStage(MutableArrayRef<RoundedWeight> stage,
                                      const Batches &batches) {
  Probe probe(module), reference(*original);
  // For each input, what the float model has computed of this batch.
  std::deque<std::deque<std::vector<float>>> queues;
  auto collect = [&](Value input, int64_t axis, MomentCollector *moments) {
    auto *exact = &queues.emplace_back();
    reference.watch(reference.lookup(originals.lookupOrNull(input)),
                    [=](Floats x) { exact->push_back(x.values.vec()); });
    probe.watch(probe.lookup(input), [=](Floats x) {
      moments->add(
          x, exact->empty() ? ArrayRef<float>() : ArrayRef(exact->front()),
          axis);
      if (!exact->empty())
        exact->pop_front();
    });
  };
  auto record = [&](Value constant, std::vector<float> *values) {
    probe.watch(probe.lookup(constant), [=](Floats x) {
      if (values->empty())
        *values = x.values.vec();
    });
  };
  for (RoundedWeight &weight : stage) {
    const FeedbackKernels *own = getKernels(weight.quantizers[0]);
    if (!own)
      return failure();
    weight.moments =
        std::make_unique<MomentCollector>(*own, weight.getNumFeatures());
    for (auto [input, axis] : weight.inputs)
      collect(input, axis, weight.moments.get());
    for (FakeQuantOp op : weight.quantizers) {
      record(op.getInput(), &weight.values);
      record(op.getScale(), &weight.scales);
      record(op.getZeroPoint(), &weight.zeroPoints);
    }
  }
  // The weights of earlier stages are rounded even so.
  SmallVector<Probe *> probes = {&probe};
  if (hasReplaced)
    probes.insert(probes.begin(), &reference);
  for (Probe *each : probes) {
    each->dropQuantizers();
    each->dropResults();
  }
  // The float model may have taken a branch that the rounded one did not.
  auto clearQueues = [&] {
    for (auto &queue : queues)
      queue.clear();
  };
  if (failed(batches.feed(probes, weights, options, clearQueues)))
    return failure();
  for (Probe *each : probes)
    each->unload();

  for (RoundedWeight &weight : stage) {
    // No batch reached it, or folding will refuse it by its own name.
    if (weight.values.empty() ||
        !llvm::all_of(weight.values, [](float x) { return std::isfinite(x); }))
      continue;
    FakeQuantOp first = weight.quantizers[0];
    Solution solution;
    if (failed(checkInterrupt(module.getContext())) ||
        failed(callRuntime(first.getLoc(), [&] {
          solution = solve(weight, *getKernels(first));
        })))
      return failure();
    replace(weight, std::move(solution));
  }
  return success();
}

LogicalResult qdq::roundByGPTQ(ModuleOp module, qdqrt::TensorMap &weights,
                               const Batches &batches,
                               const qdqrt::RunOptions &options) {
  std::vector<RoundedWeight> all = findWeightsToRound(module);
  WeightRounder rounder(module, weights, options);
  int64_t total = 0;
  for (RoundedWeight &weight : all)
    total += weight.countBytes();
  int64_t stageBytes =
      std::clamp(total / kNumStages, kLeastStageBytes, kMostStageBytes);
  for (MutableArrayRef<RoundedWeight> rest = all; !rest.empty();) {
    size_t count = 1;
    for (int64_t bytes = rest[0].countBytes();
         count < rest.size() &&
         (bytes += rest[count].countBytes()) <= stageBytes;)
      ++count;
    if (failed(rounder.runStage(rest.take_front(count), batches)))
      return failure();
    rest = rest.drop_front(count);
  }
  module.walk([](FakeQuantOp op) { op->removeDiscardableAttr(kGPTQAttrName); });
  return success();
}

namespace {
struct GPTQPass : qdq::impl::GPTQPassBase<GPTQPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addDialectsForRunning(registry);
  }

  void runOnOperation() override {
    ModuleOp module = getOperation();
    FailureOr<qdqrt::TensorMap> known = readWeights(module, weights);
    if (failed(known))
      return signalPassFailure();
    qdqrt::TensorMap all = *known;
    Batches data(&getContext());
    if ((!batches.empty() && failed(data.addFiles(batches))) ||
        failed(roundByGPTQ(module, all, data, {})))
      return signalPassFailure();
    embedNewWeights(module, all, *known);
  }
};
} // namespace
