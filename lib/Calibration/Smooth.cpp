//===- Smooth.cpp - SmoothQuant -------------------------------------------===//

#include "Methods.h"
#include "qdq/Builders/LinalgBuilders.h"
#include "qdq/Calibration/Passes.h"
#include "qdq/Calibration/Probe.h"
#include "qdq/Dialect/QDQ/Analysis/Origins.h"
#include "qdq/Execution/EmbedWeights.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

namespace mlir::qdq {
#define GEN_PASS_DEF_SMOOTHPASS
#include "qdq/Calibration/Passes.h.inc"
} // namespace mlir::qdq

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// An activation and the weights that it meets, in every variant.
struct SmoothingGroup {
  /// The weights are multiplied by these, and the activation is divided.
  SmallVector<float> chooseFactors() const;

  SmallVector<FakeQuantOp> quantizers;
  /// For each feature: the activation's greatest magnitude, and the sum of the
  /// squares of the weights.
  std::vector<double> peaks, squares;
};

/// Multiplies values by the factors of one group.
class Scaler {
public:
  Scaler(const OriginAnalysis &origins, SymbolTable &symbols, StringAttr name,
         SmallVector<float> factors)
      : origins(origins), symbols(symbols), name(name),
        factors(std::move(factors)) {}

  void scaleInput(FakeQuantOp quantizer, int64_t axis);

private:
  bool findConstants(Value value, int64_t axis, size_t numReaders,
                     SmallVectorImpl<OperandAxis> &constants) const;
  Value buildScaled(Value value, int64_t axis, bool divides, Attribute device);

  const OriginAnalysis &origins;
  SymbolTable &symbols;
  StringAttr name;
  SmallVector<float> factors;
  /// By their values and their device.
  DenseMap<std::pair<Attribute, Attribute>, GlobalOp> globals;
};
} // namespace

static SmoothingAttr getSmoothing(FakeQuantOp op) {
  return op->getAttrOfType<SmoothingAttr>(kSmoothingAttrName);
}

/// Folds the finite values of each feature into its statistic.
template <typename Combine>
static void accumulate(std::vector<double> &statistics, Floats tensor,
                       int64_t axis, Combine combine) {
  int64_t stride = tensor.getStride(axis);
  statistics.resize(tensor.shape[axis]);
  for (const float *x = tensor.values.begin(); x != tensor.values.end();)
    for (double &statistic : statistics)
      for (const float *end = x + stride; x != end; ++x)
        statistic = combine(statistic, std::isfinite(*x) ? std::abs(*x) : 0);
}

SmallVector<float> SmoothingGroup::chooseFactors() const {
  // Then a factor and its inverse fit f16.
  constexpr double kGreatestExponent = 12;
  size_t count = peaks.size();
  if (count == 0 || squares.size() != count)
    return {};
  auto norms =
      llvm::map_to_vector(squares, [](double x) { return std::sqrt(x); });
  // A feature that was quiet in calibration may not stay so.
  double leastInput = llvm::sum_of(peaks) / static_cast<double>(count);
  double leastWeight = llvm::sum_of(norms) / static_cast<double>(count) / 16;
  if (leastInput == 0 || leastWeight == 0)
    return {};

  double strength =
      getSmoothing(quantizers[0]).getStrength().getValueAsDouble();
  SmallVector<double> exponents;
  for (auto [input, weight] : llvm::zip_equal(peaks, norms))
    exponents.push_back(strength * std::log2(std::max(input, leastInput)) -
                        (1 - strength) *
                            std::log2(std::max(weight, leastWeight)));
  double mean = llvm::sum_of(exponents) / static_cast<double>(count);
  // Only a power of two scales 16 bits without rounding them again.
  bool isWhole = llvm::any_of(quantizers, [](FakeQuantOp op) {
    return isHalf(op.getType().getElementType());
  });
  return llvm::map_to_vector(exponents, [&](double exponent) {
    exponent =
        std::clamp(exponent - mean, -kGreatestExponent, kGreatestExponent);
    return static_cast<float>(
        std::exp2(isWhole ? std::round(exponent) : exponent));
  });
}

/// Finds the constants whose scaling scales `value` and nothing else.
bool Scaler::findConstants(Value value, int64_t axis, size_t numReaders,
                           SmallVectorImpl<OperandAxis> &constants) const {
  auto producer = value.getDefiningOp<ScalingRole>();
  size_t count = llvm::count_if(value.getUsers(), [](Operation *user) {
    return !isa<tensor::DimOp>(user);
  });
  if (!producer || count != numReaders)
    return false;
  SmallVector<OperandAxis> operands = producer.getScaledOperands(axis);
  return !operands.empty() && llvm::all_of(operands, [&](OperandAxis each) {
    Origin origin = origins.lookup(each.operand->get());
    if (!origin.isConstant || !origin.isWeight)
      return findConstants(each.operand->get(), each.axis, 1, constants);
    constants.push_back(each);
    // A tiny factor would cost f16 its precision.
    return !getFloatType(each.operand->get()).isF16();
  });
}

Value Scaler::buildScaled(Value value, int64_t axis, bool divides,
                          Attribute device) {
  ImplicitLocOpBuilder b(value.getLoc(), value.getContext());
  FloatType type = getFloatType(value);
  auto elements = llvm::map_to_vector(factors, [&](float factor) -> Attribute {
    return b.getFloatAttr(type, divides ? 1 / factor : factor);
  });
  auto vector = RankedTensorType::get(elements.size(), type);
  auto values = DenseElementsAttr::get(vector, elements);
  GlobalOp &global = globals[{values, device}];
  if (!global) {
    global = GlobalOp::create(b, name.str() + (divides ? ".shrink" : ".grow"),
                              vector, /*isMutable=*/false, values);
    if (device)
      global->setDiscardableAttr(kDeviceAttrName, device);
    symbols.insert(global, symbols.getOp()->getRegion(0).front().begin());
  }

  b.setInsertionPointAfterValue(value);
  int64_t rank = getTensorType(value).getRank();
  Value loaded = LoadOp::create(b, global);
  return buildIndexed(
      b, getSizes(b, value),
      {{value, b.getMultiDimIdentityMap(rank)},
       {loaded, AffineMap::get(rank, 0, b.getAffineDimExpr(axis))}},
      [&](ValueRange x) { return arith::MulFOp::create(b, x[0], x[1]); });
}

/// The uses of the input of `quantizer` by itself, and for its parameters.
static SmallVector<OpOperand *> getOwnUses(FakeQuantOp quantizer) {
  SmallVector<OpOperand *> uses = {&quantizer.getInputMutable()};
  auto params = quantizer.getScale().getDefiningOp<ChooseParamsOp>();
  if (!params)
    return uses;
  if (params.getInput() == quantizer.getInput())
    uses.push_back(&params.getInputMutable());
  if (auto range = params.getInput().getDefiningOp<LoadOp>())
    for (Operation *user : quantizer.getInput().getUsers())
      if (auto observer = dyn_cast<ObserveOp>(user);
          observer && observer.getGlobal() == range.getGlobal())
        uses.push_back(&observer.getInputMutable());
  return uses;
}

/// CSE may have merged equal parameters of quantizers that now part ways.
static void unshareParams(FakeQuantOp quantizer) {
  auto params = quantizer.getScale().getDefiningOp<ChooseParamsOp>();
  if (!params || params.getScale().hasOneUse())
    return;
  Operation *own = OpBuilder(params).clone(*params);
  params->replaceUsesWithIf(own->getResults(), [&](OpOperand &use) {
    return use.getOwner() == quantizer;
  });
}

void Scaler::scaleInput(FakeQuantOp quantizer, int64_t axis) {
  unshareParams(quantizer);
  Value input = quantizer.getInput();
  Attribute device = origins.lookup(quantizer).device;
  bool isWeight = origins.lookup(input).isWeight;
  SmallVector<OpOperand *> uses = getOwnUses(quantizer);
  SmallVector<OperandAxis> constants;
  if (!isWeight && findConstants(input, axis, uses.size(), constants)) {
    for (auto [operand, ownAxis] : constants)
      operand->set(buildScaled(operand->get(), ownAxis, /*divides=*/true,
                               origins.lookup(operand->get()).device));
    return;
  }
  Value scaled = buildScaled(input, axis, !isWeight, device);
  for (OpOperand *use : uses)
    use->set(scaled);
}

LogicalResult qdq::smooth(ModuleOp module, const qdqrt::TensorMap &weights,
                          const Batches &batches,
                          const qdqrt::RunOptions &options) {
  llvm::MapVector<StringAttr, SmoothingGroup> groups;
  module.walk([&](FakeQuantOp op) {
    if (SmoothingAttr mark = getSmoothing(op))
      groups[mark.getGroup()].quantizers.push_back(op);
  });
  if (groups.empty())
    return success();

  OriginAnalysis origins(module);
  Probe probe(module);
  for (SmoothingGroup &group : llvm::make_second_range(groups)) {
    for (FakeQuantOp op : group.quantizers) {
      Value input = probe.lookup(op.getInput());
      int64_t axis = getSmoothing(op).getAxis();
      if (!origins.lookup(op.getInput()).isWeight) {
        probe.watch(input, [&group, axis](Floats x) {
          accumulate(group.peaks, x, axis,
                     [](double peak, double y) { return std::max(peak, y); });
        });
        continue;
      }
      probe.watch(input, [&group, axis, isKnown = false](Floats x) mutable {
        if (!std::exchange(isKnown, true))
          accumulate(group.squares, x, axis,
                     [](double sum, double y) { return sum + y * y; });
      });
    }
  }
  probe.dropQuantizers();
  probe.dropResults();
  if (failed(batches.feed(&probe, weights, options)))
    return failure();

  SymbolTable symbols(module);
  for (auto &[name, group] : groups) {
    SmallVector<float> factors = group.chooseFactors();
    bool fits = llvm::all_of(group.quantizers, [&](FakeQuantOp op) {
      return op.getType().getDimSize(getSmoothing(op).getAxis()) ==
             static_cast<int64_t>(factors.size());
    });
    Scaler scaler(origins, symbols, name, std::move(factors));
    for (FakeQuantOp op : group.quantizers) {
      if (fits)
        scaler.scaleInput(op, getSmoothing(op).getAxis());
      op->removeDiscardableAttr(kSmoothingAttrName);
    }
  }
  return success();
}

namespace {
struct SmoothPass : qdq::impl::SmoothPassBase<SmoothPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addDialectsForRunning(registry);
  }

  void runOnOperation() override {
    FailureOr<qdqrt::TensorMap> tensors = readWeights(getOperation(), weights);
    Batches data(&getContext());
    if (failed(tensors) ||
        (!batches.empty() && failed(data.addFiles(batches))) ||
        failed(smooth(getOperation(), *tensors, data, {})))
      signalPassFailure();
  }
};
} // namespace
