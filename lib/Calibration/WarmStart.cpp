//===- WarmStart.cpp - What training starts from --------------------------===//

#include "qdq/Calibration/WarmStart.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Calibration/Batches.h"
#include "qdq/Dialect/QDQ/Transforms/Layers.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
class StartReader {
public:
  StartReader(ModuleOp module, TakeFloats take) : probe(module), take(take) {}

  void watch(const Layer &layer, StringRef call);

  Probe probe;

private:
  /// `shape` replaces that of the value, unless it is empty.
  void watch(Value value, const std::string &name,
             std::vector<int64_t> shape = {});
  void watchCorrection(const Layer &layer, const std::string &name);

  TakeFloats take;
  /// A value in a loop, or in a variant of the function, comes again.
  llvm::StringSet<> taken;
};
} // namespace

void StartReader::watch(Value value, const std::string &name,
                        std::vector<int64_t> shape) {
  probe.watch(value ? probe.lookup(value) : nullptr,
              [this, name, shape = std::move(shape)](Floats values) {
                if (!shape.empty())
                  values.shape = shape;
                if (taken.insert(name).second)
                  take(name, values);
              });
}

void StartReader::watchCorrection(const Layer &layer, const std::string &name) {
  for (Operation *user : layer.op->getUsers()) {
    auto sum = dyn_cast<linalg::GenericOp>(user);
    Value bias =
        sum && sum.getNumDpsInputs() == 2 ? sum.getInputs()[1] : nullptr;
    if (!bias || !user->hasAttr(kMethodsAttrName))
      continue;
    AffineMap map = sum.getIndexingMapsArray()[1];
    std::vector<int64_t> shape(map.getNumDims(), 1);
    for (auto [axis, size] : llvm::enumerate(getTensorType(bias).getShape()))
      shape[map.getDimPosition(axis)] = size;
    shape.erase(shape.begin(), shape.begin() + map.getDimPosition(0));
    watch(bias, name, std::move(shape));
  }
}

void StartReader::watch(const Layer &layer, StringRef call) {
  for (auto [number, site] : llvm::enumerate(layer.sites)) {
    auto op = site.source.getDefiningOp<FakeQuantOp>();
    if (!op)
      continue;
    std::string prefix = (call + "/" + Twine(number) + "/").str();
    auto params = op.getScale().getDefiningOp<ChooseParamsOp>();
    if (!site.origin.isWeight) {
      if (params && params.getInput() != op.getInput())
        watch(params.getInput(), prefix + "range");
      continue;
    }
    watch(op, prefix + "rounded");
    watch(op.getScale(), prefix + "scale");
    watch(op.getZeroPoint(), prefix + "zero_point");
    if (layer.kind != LayerKind::Embedding)
      watchCorrection(layer, prefix + "correction");
  }
}

LogicalResult qdq::readWarmStart(const Program &program, const Batches &batches,
                                 const qdqrt::RunOptions &options,
                                 TakeFloats take) {
  ModuleOp module = *program.module;
  StartReader reader(module, take);
  OriginAnalysis origins(module);
  module.walk([&](Operation *op) {
    auto call = op->getAttrOfType<StringAttr>(kCallAttrName);
    if (std::optional<Layer> layer =
            call ? findLayer(op, origins) : std::nullopt)
      reader.watch(*layer, call);
  });
  reader.probe.dropResults();
  if (failed(reader.probe.compile(program.weights, options)))
    return failure();
  return batches.read(0, [&](const qdqrt::TensorMap &batch, const Twine &name) {
    return success(succeeded(reader.probe.run(batch, name, options)));
  });
}
