//===- Features.cpp - What a layer sums over ------------------------------===//

#include "qdq/Dialect/QDQ/Transforms/Features.h"
#include "Methods.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/IntEqClasses.h"

using namespace mlir;
using namespace mlir::qdq;

static LogicalResult describeContraction(Features &features) {
  const Layer &layer = *features.layer;
  std::optional<int64_t> inputAxis = getFeatureAxis(layer, *features.input);
  std::optional<int64_t> weightAxis = getFeatureAxis(layer, *features.weight);
  std::optional<Contraction> product =
      cast<ContractionRole>(layer.op).getContraction();
  if (!inputAxis || !weightAxis || !product)
    return failure();
  RankedTensorType weight = getTensorType(features.weight->source);
  features.count = weight.getDimSize(*weightAxis);
  features.inputAxis = *inputAxis;
  features.weightAxis = weightAxis;
  features.featureMap = AffineMap::get(
      weight.getRank(), 0, getAffineDimExpr(*weightAxis, weight.getContext()));
  const Factor &factor = features.weight->operand == product->lhs.operand
                             ? product->lhs
                             : product->rhs;
  features.outputMap = factor.map.compose(
      inverseAndBroadcastProjectedPermutation(product->resultMap));
  features.takesBias = !product->isScaled;
  return success();
}

static LogicalResult describeConvolution(Features &features) {
  Operation *op = features.layer->op;
  std::optional<Convolution> conv = cast<ConvolutionRole>(op).getConvolution();
  if (!conv || conv->shape.isTransposed ||
      features.weight->operand != conv->weight)
    return failure();
  const ConvolutionShape &shape = conv->shape;
  RankedTensorType weight = getTensorType(conv->weight->get()),
                   result = getTensorType(op->getResult(0));
  auto hasSize = [](RankedTensorType type, int64_t axis, int64_t size) {
    return axis < type.getRank() && type.getDimSize(axis) == size;
  };
  int64_t outputAxis = conv->weightOrder.find(0),
          channelAxis = conv->weightOrder.find(1),
          resultAxis = conv->resultOrder.find(shape.hasBatch()),
          numOutputs = shape.groups * shape.outputChannels;
  features.count = shape.groups * shape.inputChannels;
  features.inputAxis = conv->inputOrder.find(shape.hasBatch());
  // Some ops give the groups an axis of their own.
  if (!hasSize(weight, outputAxis, numOutputs) ||
      !hasSize(weight, channelAxis, shape.inputChannels) ||
      !hasSize(result, resultAxis, numOutputs))
    return failure();

  features.isDepthwise = shape.groups > 1 && shape.inputChannels == 1;
  Builder b(op);
  AffineExpr feature = b.getAffineDimExpr(channelAxis);
  if (shape.groups == 1)
    features.weightAxis = channelAxis;
  else
    feature = b.getAffineDimExpr(outputAxis).floorDiv(shape.outputChannels) *
                  shape.inputChannels +
              feature;
  features.featureMap = AffineMap::get(weight.getRank(), 0, feature);
  SmallVector<AffineExpr> axes(weight.getRank(), b.getAffineConstantExpr(0));
  axes[outputAxis] = b.getAffineDimExpr(resultAxis);
  features.outputMap =
      AffineMap::get(result.getRank(), 0, axes, b.getContext());
  return success();
}

std::optional<Features> Features::find(Layer &layer) {
  if (layer.sites.size() != 2 || layer.sites[0].part ||
      !layer.op->getParentOfType<FunctionOpInterface>())
    return std::nullopt;
  bool isWeightFirst = layer.sites[0].origin.isWeight;
  Features features{};
  features.layer = &layer;
  features.input = &layer.sites[isWeightFirst];
  features.weight = &layer.sites[!isWeightFirst];
  RankedTensorType input = getTensorType(features.input->source),
                   weight = getTensorType(features.weight->source);
  if (features.input->origin.isWeight || !features.weight->origin.isConstant ||
      !features.weight->origin.isWeight || !weight.hasStaticShape() ||
      weight.getNumElements() == 0 || features.input->isRounded() ||
      features.weight->isRounded() ||
      failed(layer.kind == LayerKind::Conv ? describeConvolution(features)
                                           : describeContraction(features)) ||
      features.inputAxis >= input.getRank() ||
      input.getDimSize(features.inputAxis) != features.count)
    return std::nullopt;
  return features;
}

int64_t Features::fitRotation(int64_t most) const {
  if (layer->kind != LayerKind::Linear)
    return 0;
  while (RotateOp::isValidSize(most) && count % most != 0)
    most /= 4;
  return RotateOp::isValidSize(most) ? most : 0;
}

std::vector<FeatureGroup> qdq::groupByFeatures(MutableArrayRef<Layer> layers) {
  SmallVector<Features> all;
  for (Layer &layer : layers)
    if (std::optional<Features> features = Features::find(layer))
      all.push_back(*features);

  llvm::IntEqClasses classes(all.size());
  DenseMap<std::tuple<Value, int64_t, int64_t>, unsigned> readers;
  DenseMap<std::tuple<Attribute, StringRef, int64_t>, unsigned> namesakes;
  for (auto [number, each] : llvm::enumerate(all)) {
    auto meet = [&, number = number](auto &firsts, auto... key) {
      classes.join(number, firsts.try_emplace({key...}, number).first->second);
    };
    meet(readers, each.input->source, each.inputAxis, each.count);
    meet(readers, each.weight->source, each.weightAxis.value_or(-1),
         each.count);
    meet(namesakes, getMainFunctionName(each.layer->op),
         StringRef(each.layer->name), each.count);
  }
  classes.compress();
  std::vector<FeatureGroup> groups(classes.getNumClasses());
  for (auto [number, each] : llvm::enumerate(all))
    groups[classes[number]].push_back(each);
  return groups;
}
