//===- Preconditioner.cpp - Equalization and rotation ---------------------===//

#include "Preconditioner.h"
#include "Methods.h"
#include "qdq/Dialect/QDQ/Formats/Scalar.h"
#include "qdq/Interfaces/Roles.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;

namespace {
/// A constant that has one axis of features.
struct AlongFeatures {
  Value tensor;
  int64_t axis;
  DeviceAttr device;
};
} // namespace

static AffineMap getAxisMap(Value tensor, int64_t axis) {
  return AffineMap::get(getTensorType(tensor).getRank(), 0,
                        getAffineDimExpr(axis, tensor.getContext()));
}

/// Right after the definition and only once, as `qdq-place` would have it.
static Value buildMove(ImplicitLocOpBuilder &b, Value tensor, DeviceAttr from,
                       DeviceAttr to) {
  if (!from || !to || from == to)
    return tensor;
  for (Operation *user : tensor.getUsers())
    if (auto known = dyn_cast<TransferOp>(user);
        known && known.getTarget() == to)
      return known;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(tensor);
  return TransferOp::create(b, tensor, to);
}

static Value markFolded(Value constant, const Twine &name) {
  constant.getDefiningOp()->setDiscardableAttr(
      kFoldedAttrName, StringAttr::get(constant.getContext(), name));
  return constant;
}

static Value buildVectorConstant(ImplicitLocOpBuilder &b,
                                 ArrayRef<float> values, DeviceAttr device) {
  auto op = arith::ConstantOp::create(
      b, DenseElementsAttr::get(
             RankedTensorType::get(values.size(), b.getF32Type()), values));
  if (device)
    op->setDiscardableAttr(kDeviceAttrName, device);
  return op;
}

static Value buildRotation(ImplicitLocOpBuilder &b, Value tensor, int64_t axis,
                           int64_t size, DeviceAttr device) {
  auto op = RotateOp::create(b, tensor, axis, size);
  if (device)
    op->setDiscardableAttr(kDeviceAttrName, device);
  return op;
}

static Value buildScaled(ImplicitLocOpBuilder &b, Value tensor,
                         IndexedTensor factors) {
  Value result = buildIndexed(
      b, getSizes(b, tensor),
      {{tensor, b.getMultiDimIdentityMap(factors.map.getNumDims())}, factors},
      [&](ValueRange x) { return arith::MulFOp::create(b, x[0], x[1]); });
  // Where `qdq-place` would move it, so that the order of the passes is free.
  Operation *empty =
      result.getDefiningOp()->getOperands().back().getDefiningOp();
  while (empty->getNumOperands() == 0 &&
         isa<LoopLikeOpInterface>(empty->getParentOp()))
    empty->moveBefore(empty->getParentOp());
  return result;
}

static Value buildImplicitCast(ImplicitLocOpBuilder &b, Value tensor,
                               Type type) {
  return markImplicitCasts(tensor, buildFloatCast(b, tensor, type));
}

//===----------------------------------------------------------------------===//
// Factors without data
//===----------------------------------------------------------------------===//

/// Finds the constants by which the features of `value` are multiplied, such as
/// the weight and the bias of a norm.
static bool findGains(Value value, int64_t axis, const OriginAnalysis &origins,
                      SmallVectorImpl<AlongFeatures> &gains) {
  auto producer = value.getDefiningOp<ScalingRole>();
  SmallVector<OperandAxis> operands;
  if (producer)
    operands = producer.getScaledOperands(axis);
  return !operands.empty() && llvm::all_of(operands, [&](OperandAxis each) {
    Value operand = each.operand->get();
    Origin origin = origins.lookup(operand);
    if (!origin.isConstant || !origin.isWeight)
      return findGains(operand, each.axis, origins, gains);
    gains.push_back({operand, each.axis, origin.device});
    return getTensorType(operand).hasStaticShape() && isReal(operand);
  });
}

/// The norm of each feature over all of `tensors`, as a share of the mean norm,
/// plus `floor`.
static Value buildRelativeNorms(ImplicitLocOpBuilder &b,
                                ArrayRef<AlongFeatures> tensors, int64_t count,
                                double floor, DeviceAttr device) {
  Sizes sizes = {b.getIndexAttr(count)};
  SmallVector<Value> squares;
  for (const AlongFeatures &each : tensors) {
    AffineMap map = getAxisMap(each.tensor, each.axis);
    Value sums = buildAccumulation(
        b,
        IndexedTensor{each.tensor, b.getMultiDimIdentityMap(map.getNumDims())},
        {buildFilled(b, sizes, Scalar::real(b, 0)), map},
        [&](ValueRange x) -> Value {
          Scalar element(b, buildCast(b, x[0], b.getF32Type()));
          return Scalar(b, x[1]) + element * element;
        });
    squares.push_back(buildMove(b, sums, each.device, device));
  }
  Value norms = buildElementwise(b, sizes, squares, [&](ValueRange x) -> Value {
    Scalar sum(b, x[0]);
    for (Value term : x.drop_front())
      sum = sum + Scalar(b, term);
    // Both limits keep the mean, and so each share, a normal number.
    return math::SqrtOp::create(b, sum.clamp(1e-30, 1e30));
  });
  return buildElementwise(
      b, sizes, {norms, buildSum(b, norms, 0)}, [&](ValueRange x) -> Value {
        Scalar mean = Scalar(b, x[1]) / static_cast<double>(count);
        return Scalar(b, x[0]) / mean + floor;
      });
}

/// Halves, on a log scale, how unequal the columns of the weights are, and the
/// same for the gains of a norm before them.
Value Preconditioner::buildFactors(ImplicitLocOpBuilder &b,
                                   const FeatureGroup &group,
                                   const Features &features) {
  constexpr double kWeightFloor = 0.02, kGainFloor = 0.1;
  Operation *cursor = getCursor(features.layer->op);
  SmallVector<AlongFeatures> weights, gains;
  DenseSet<Value> seen;
  for (const Features &each : group)
    if (each.weightAxis && getCursor(each.layer->op) == cursor &&
        seen.insert(each.weight->source).second)
      weights.push_back(
          {each.weight->source, *each.weightAxis, each.weight->origin.device});
  if (weights.empty())
    return nullptr;
  if (!findGains(features.input->source, features.inputAxis, origins, gains))
    gains.clear();
  for (const AlongFeatures &each : llvm::concat<AlongFeatures>(weights, gains))
    hoist(each.tensor);

  b.setInsertionPoint(getCursor(features.layer->op));
  DeviceAttr device = features.weight->origin.device;
  SmallVector<Value> norms = {
      buildRelativeNorms(b, weights, features.count, kWeightFloor, device)};
  if (!gains.empty())
    norms.push_back(
        buildRelativeNorms(b, gains, features.count, kGainFloor, device));
  return buildElementwise(b, getSizes(b, norms[0]), norms, [&](ValueRange x) {
    Scalar gain = x.size() > 1 ? Scalar(b, x[1]) : Scalar::real(b, 1);
    return math::SqrtOp::create(b, gain / Scalar(b, x[0]));
  });
}

//===----------------------------------------------------------------------===//
// Bases
//===----------------------------------------------------------------------===//

Operation *&Preconditioner::getCursor(Operation *inside) {
  auto function = inside->getParentOfType<FunctionOpInterface>();
  return cursors.try_emplace(function, &function.front().front()).first->second;
}

/// The factors depend on weights that may be defined after their first reader.
void Preconditioner::hoist(Value constant) {
  Operation *&cursor = getCursor(constant.getDefiningOp());
  BackwardSliceOptions options([&](Operation *op) {
    return op->getBlock() != cursor->getBlock() || !op->isBeforeInBlock(cursor);
  });
  options.inclusive = true;
  options.omitUsesFromAbove = false;
  llvm::SetVector<Operation *> slice;
  (void)getBackwardSlice(constant, &slice, options);
  for (Operation *op : slice) {
    if (op == cursor)
      cursor = op->getNextNode();
    else
      op->moveBefore(cursor);
  }
}

void Preconditioner::addGroup(const FeatureGroup &group) {
  // By the function, and by the factors that data gave.
  DenseMap<std::pair<Operation *, Attribute>, Basis> known;
  for (const Features &features : group) {
    Layer &layer = *features.layer;
    const Methods &methods = layer.schemes.activations.methods;
    Basis basis{features, nullptr, nullptr, features.weight->origin.device, 0};
    if (methods.equalizes == true) {
      auto choice = layer.op->getAttrOfType<ChoiceAttr>(kChoiceAttrName);
      auto [entry, isNew] =
          known.try_emplace({layer.op->getParentOfType<FunctionOpInterface>(),
                             choice ? choice.getFactors() : nullptr},
                            basis);
      Basis &shared = entry->second;
      ImplicitLocOpBuilder b(layer.op->getLoc(), getCursor(layer.op));
      if (isNew)
        shared.factors =
            choice ? buildVectorConstant(b, choice.getFactors(), basis.device)
                   : buildFactors(b, group, features);
      if (isNew && shared.factors)
        shared.inverses = markFolded(
            buildElementwise(
                b, getSizes(b, shared.factors), shared.factors,
                [&](ValueRange x) -> Value { return 1 / Scalar(b, x[0]); }),
            layer.name + ".equalization");
      basis = shared;
    }
    basis.features = features;
    basis.rotation = methods.rotation.value_or(0);
    bases.insert({&layer, basis});
  }
}

static bool roundsAlike(const Scheme &lhs, const Scheme &rhs) {
  return lhs.format && lhs.format == rhs.format &&
         lhs.symmetric == rhs.symmetric && lhs.perRow == rhs.perRow &&
         lhs.getGroupSize() == rhs.getGroupSize() &&
         lhs.methods.searchesScales.value_or(false) ==
             rhs.methods.searchesScales.value_or(false);
}

Preconditioner::Preconditioner(ModuleOp module, MutableArrayRef<Layer> layers)
    : origins(module) {
  DenseMap<Value, const Layer *> heads;
  for (const FeatureGroup &group : groupByFeatures(layers)) {
    addGroup(group);
    for (const Features &each : group)
      if (each.layer->kind == LayerKind::Linear &&
          each.weightAxis == getTensorType(each.weight->source).getRank() - 1)
        heads.try_emplace(each.weight->source, each.layer);
  }
  // A table that is tied to a head stays stored once.
  for (const Layer &layer : layers) {
    const Layer *head =
        layer.kind == LayerKind::Embedding && !layer.sites.empty()
            ? heads.lookup(layer.sites[0].source)
            : nullptr;
    if (head && roundsAlike(layer.schemes.weights, head->schemes.weights))
      bases.insert({&layer, Basis(bases.at(head))});
  }
}

Value Preconditioner::apply(Value value, const Basis &basis, bool isWeight,
                            DeviceAttr device) {
  const Features &features = basis.features;
  AffineMap map =
      isWeight ? features.featureMap : getAxisMap(value, features.inputAxis);
  Value factors = isWeight ? basis.factors : basis.inverses;
  Value &result =
      transformed[{value, factors, AffineMapAttr::get(map), basis.rotation}];
  if (result)
    return result;

  ImplicitLocOpBuilder b(features.layer->op->getLoc(), value.getContext());
  b.setInsertionPointAfterValue(value);
  Operation *cursor = getCursor(features.layer->op);
  if (factors && b.getBlock() == cursor->getBlock() &&
      b.getInsertionPoint()->isBeforeInBlock(cursor))
    b.setInsertionPoint(cursor);
  result = buildImplicitCast(b, value, b.getF32Type());
  if (factors)
    result = buildScaled(b, result,
                         {buildMove(b, factors, basis.device, device), map});
  if (basis.rotation > 0)
    result = buildRotation(b, result,
                           isWeight ? features.weightAxis.value_or(0)
                                    : features.inputAxis,
                           basis.rotation, device);
  return result;
}

Value Preconditioner::transform(const Layer &layer, Site &site) {
  auto found = bases.find(&layer);
  if (found == bases.end() ||
      (!found->second.factors && found->second.rotation == 0))
    return site.source;
  const Basis &basis = found->second;
  const Features &features = basis.features;
  bool isWeight = site.origin.isWeight;
  auto choice = features.layer->op->getAttrOfType<ChoiceAttr>(kChoiceAttrName);
  site.change = {apply(site.source, basis, isWeight, site.origin.device),
                 choice && basis.factors ? choice.getFactors() : nullptr,
                 isWeight ? features.featureMap
                          : getAxisMap(site.source, features.inputAxis),
                 isWeight ? features.weightAxis.value_or(0)
                          : features.inputAxis,
                 basis.rotation};
  return site.change.result;
}

//===----------------------------------------------------------------------===//
// After the layer
//===----------------------------------------------------------------------===//

/// Adds what rounding the weight took from the result for the mean input.
Value Preconditioner::correctBias(ImplicitLocOpBuilder &b, const Basis &basis) {
  const Features &features = basis.features;
  const Layer &layer = *features.layer;
  DeviceAttr device = features.weight->origin.device;
  Value means = buildVectorConstant(
      b, layer.op->getAttrOfType<ChoiceAttr>(kChoiceAttrName).getMeans(),
      device);
  if (basis.factors)
    means = buildScaled(b, means,
                        {buildMove(b, basis.inverses, basis.device, device),
                         b.getMultiDimIdentityMap(1)});
  if (basis.rotation > 0)
    means = buildRotation(b, means, 0, basis.rotation, device);

  FakeQuantOp rounded = features.weight->quantizer;
  AffineMap all = b.getMultiDimIdentityMap(rounded.getType().getRank());
  Sizes sizes;
  SmallVector<AffineExpr> kept, read;
  for (auto [axis, output] : llvm::enumerate(features.outputMap.getResults())) {
    if (!isa<AffineDimExpr>(output))
      continue;
    sizes.push_back(b.getIndexAttr(rounded.getType().getDimSize(axis)));
    kept.push_back(all.getResult(axis));
    read.push_back(output);
  }
  Value bias = buildAccumulation(
      b,
      {{rounded.getInput(), all}, {rounded, all}, {means, features.featureMap}},
      {buildFilled(b, sizes, Scalar::real(b, 0)),
       AffineMap::get(all.getNumDims(), 0, kept, b.getContext())},
      [&](ValueRange x) -> Value {
        Scalar exact(b, buildCast(b, x[0], b.getF32Type()));
        Scalar error = exact - Scalar(b, buildCast(b, x[1], b.getF32Type()));
        return Scalar(b, x[3]) + error * Scalar(b, x[2]);
      });
  markFolded(bias, layer.name + ".bias_correction");

  Value result = layer.op->getResult(0);
  unsigned rank = features.outputMap.getNumDims();
  return buildIndexed(
      b, getSizes(b, result),
      {{result, b.getMultiDimIdentityMap(rank)},
       {buildMove(b, bias, device, origins.lookup(result).device),
        AffineMap::get(rank, 0, read, b.getContext())}},
      [&](ValueRange x) {
        return arith::AddFOp::create(b, x[0],
                                     buildCast(b, x[1], x[0].getType()));
      });
}

static std::string listMethods(const Layer &layer, bool isEqualized,
                               int64_t rotation) {
  const Methods &methods = layer.schemes.weights.methods;
  SmallVector<std::string> names;
  if (isEqualized)
    names.push_back("equalized");
  if (rotation > 0)
    names.push_back("rotated by " + std::to_string(rotation));
  if (methods.searchesScales == true)
    names.push_back("scales searched");
  if (llvm::any_of(layer.sites,
                   [&](const Site &site) { return takesGPTQ(layer, site); }))
    names.push_back("GPTQ");
  if (methods.correctsBias == true)
    names.push_back("bias corrected");
  return llvm::join(names, ", ");
}

void Preconditioner::finish(const Layer &layer) {
  auto found = bases.find(&layer);
  if (found == bases.end())
    return;
  const Basis &basis = found->second;
  Value result = layer.op->getResult(0), last = result;
  auto readers = llvm::filter_to_vector(
      llvm::make_pointer_range(result.getUses()),
      [](OpOperand *use) { return !isa<tensor::DimOp>(use->getOwner()); });
  ImplicitLocOpBuilder b(layer.op->getLoc(), layer.op->getContext());
  b.setInsertionPointAfter(layer.op);
  if (layer.schemes.weights.methods.correctsBias == true) {
    last = correctBias(b, basis);
  } else if (layer.kind == LayerKind::Embedding &&
             (basis.factors || basis.rotation > 0)) {
    int64_t axis = getTensorType(result).getRank() - 1;
    last = buildImplicitCast(b, result, b.getF32Type());
    if (basis.rotation > 0)
      last = buildRotation(b, last, axis, basis.rotation,
                           origins.lookup(result).device);
    if (basis.factors)
      last = buildScaled(b, last,
                         {buildMove(b, basis.inverses, basis.device,
                                    origins.lookup(result).device),
                          getAxisMap(last, axis)});
    last = buildImplicitCast(b, last, getFloatType(result));
  }
  for (OpOperand *reader : readers)
    reader->set(last);
  std::string methods =
      listMethods(layer, basis.factors != nullptr, basis.rotation);
  if (!methods.empty())
    last.getDefiningOp()->setDiscardableAttr(kMethodsAttrName,
                                             b.getStringAttr(methods));
}
