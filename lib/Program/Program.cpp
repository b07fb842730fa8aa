//===- Program.cpp - IR, and the values of its globals --------------------===//

#include "qdq/Program/Program.h"
#include "qdq/Builders/Slices.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Program/RuntimeTypes.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::qdq;

void Program::eraseUnusedWeights() {
  DenseSet<StringRef> used = eraseUnusedGlobals(*module);
  for (auto weight = weights.begin(); weight != weights.end();)
    weight = used.contains(weight->first) ? std::next(weight)
                                          : weights.erase(weight);
}

/// Smaller ones may be shapes or zero points, which have to stay constants.
static constexpr int64_t kLeastWeightSize = 256;

/// Empty unless `value` holds floats.
static ArrayRef<char> getWeightData(ElementsAttr value) {
  if (auto dense = dyn_cast<DenseFPElementsAttr>(value))
    return dense.getRawData();
  auto resource = dyn_cast<DenseResourceElementsAttr>(value);
  AsmResourceBlob *blob =
      resource ? resource.getRawHandle().getBlob() : nullptr;
  return blob && isa<FloatType>(value.getElementType()) ? blob->getData()
                                                        : ArrayRef<char>();
}

/// A copy of `value`, if it is large enough for a weight.
static std::optional<qdqrt::Tensor> copyAsWeight(ElementsAttr value) {
  if (!value || value.getNumElements() < kLeastWeightSize)
    return std::nullopt;
  std::optional<qdqrt::TensorType> type = getRuntimeType(value.getType());
  ArrayRef<char> data = getWeightData(value);
  if (!type || data.size() != type->getByteSize())
    return std::nullopt;
  return qdqrt::Tensor{*type, qdqrt::Bytes::copy({data.data(), data.size()})};
}

void Program::extractConstants() {
  module->getContext()->loadDialect<QDQDialect>();
  for (GlobalOp global : module->getOps<GlobalOp>()) {
    std::optional<qdqrt::Tensor> weight = copyAsWeight(global.getValueAttr());
    if (!weight || global.getIsMutable())
      continue;
    weights[global.getSymName().str()] = std::move(*weight);
    global.removeValueAttr();
  }

  SymbolTable symbols(*module);
  DenseMap<Attribute, GlobalOp> globals;
  module->walk([&](Operation *op) {
    ElementsAttr value;
    if (!matchPattern(op, m_Constant(&value)) ||
        op->getParentOfType<ModuleOp>() != *module)
      return;
    std::optional<qdqrt::Tensor> weight = copyAsWeight(value);
    if (!weight)
      return;
    OpBuilder b(op->getContext());
    GlobalOp &global = globals[value];
    if (!global) {
      global = GlobalOp::create(b, op->getLoc(),
                                "constant" + std::to_string(globals.size() - 1),
                                cast<RankedTensorType>(value.getType()),
                                /*isMutable=*/false, nullptr);
      Operation *user = module->getBody()->findAncestorOpInBlock(*op);
      weights[symbols.insert(global, user->getIterator()).str()] =
          std::move(*weight);
    }
    b.setInsertionPoint(op);
    op->replaceAllUsesWith(LoadOp::create(b, op->getLoc(), global));
    op->erase();
  });
}

LogicalResult qdq::verifyWeight(const qdqrt::TensorMap &weights, StringRef name,
                                Type type, Location loc) {
  auto weight = weights.find(name.str());
  if (weight == weights.end() && name.ends_with("_range"))
    return emitError(loc) << "'" << name << "' was converted before it was "
                          << "calibrated; compile the IR from before "
                          << "qdq-convert, or run qdq-calibrate first";
  if (weight == weights.end()) {
    InFlightDiagnostic error = emitError(loc)
                               << "the weight '" << name << "' is missing";
    error.attachNote()
        << "one that was on meta has no values; load them before exporting, or "
           "supply them in the weights file";
    return error;
  }
  if (!type)
    return success();
  std::optional<qdqrt::TensorType> expected = getRuntimeType(type);
  if (!expected || !expected->admits(weight->second.type))
    return emitError(loc) << "the weight '" << name << "' must be " << type
                          << ", but is " << weight->second.type.str();
  return success();
}

LogicalResult qdq::verifyHasWeights(const Program &program) {
  for (GlobalOp global : program.module.get().getOps<GlobalOp>())
    if (!global.getValueAttr() &&
        failed(verifyWeight(program.weights, global.getSymName(),
                            global.getType(), global.getLoc())))
      return failure();
  return success();
}
