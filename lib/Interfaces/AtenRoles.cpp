//===- AtenRoles.cpp - The roles of PyTorch's operators -------------------===//

#include "AtenAttention.h"
#include "Models.h"
#include "qdq/Builders/Sizes.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
/// The argument names of an operator that computes `lhs @ rhs + bias`.
struct ProductSchema {
  StringRef target, lhs, rhs, bias;
  bool transposesRhs = false;
};
} // namespace

static const ProductSchema *findProductSchema(CallOp op) {
  static const ProductSchema schemas[] = {
      {"linear", "input", "weight", "bias", /*transposesRhs=*/true},
      {"addmm", "mat1", "mat2", "self"},
      {"baddbmm", "batch1", "batch2", "self"},
      {"bmm", "self", "mat2", ""},
      {"matmul", "self", "other", ""},
      {"mm", "self", "mat2", ""},
      {"mv", "self", "vec", ""},
      {"dot", "self", "tensor", ""},
  };
  for (const ProductSchema &schema : schemas)
    if (schema.target == op.getTarget())
      return &schema;
  return nullptr;
}

/// The loops of `torch.matmul`: those of the result, then the sum.
static std::optional<Contraction> getMatmulLoops(OpOperand *lhs, OpOperand *rhs,
                                                 const Sizes &resultSizes,
                                                 bool transposesRhs) {
  auto resultRank = static_cast<int64_t>(resultSizes.size());
  MLIRContext *context = lhs->get().getContext();
  int64_t lhsRank = getTensorType(lhs->get()).getRank();
  int64_t rhsRank = getTensorType(rhs->get()).getRank();
  int64_t batchRank = std::max<int64_t>({lhsRank, rhsRank, 2}) - 2;
  if (lhsRank == 0 || rhsRank == 0 ||
      resultRank != batchRank + (lhsRank > 1) + (rhsRank > 1))
    return std::nullopt;

  auto getFactor = [&](OpOperand *operand, int64_t ownLoop, bool sumsLast) {
    ArrayRef<int64_t> shape = getTensorType(operand->get()).getShape();
    SmallVector<AffineExpr> axes;
    int64_t loop = batchRank + 2 - static_cast<int64_t>(shape.size());
    for (size_t axis = 0; axis + 2 < shape.size(); ++axis, ++loop)
      axes.push_back(broadcasts(operand->get(), axis, resultSizes[loop])
                         ? getAffineConstantExpr(0, context)
                         : getAffineDimExpr(loop, context));
    axes.push_back(getAffineDimExpr(resultRank, context));
    if (shape.size() > 1)
      axes.insert(axes.end() - sumsLast, getAffineDimExpr(ownLoop, context));
    return Factor{operand, AffineMap::get(resultRank + 1, 0, axes, context)};
  };
  return Contraction{getFactor(lhs, batchRank, /*sumsLast=*/true),
                     getFactor(rhs, resultRank - 1, transposesRhs),
                     AffineMap::getMultiDimIdentityMap(resultRank + 1, context)
                         .dropResult(resultRank)};
}

namespace {
struct ContractionModel
    : ContractionRole::ExternalModel<ContractionModel, CallOp> {
  std::optional<Contraction> getContraction(Operation *operation) const {
    auto op = cast<CallOp>(operation);
    const ProductSchema *schema = findProductSchema(op);
    if (!schema || op.getNumResults() != 1)
      return std::nullopt;
    OpOperand *lhs = op.getTensorOperand(schema->lhs);
    OpOperand *rhs = op.getTensorOperand(schema->rhs);
    if (!lhs || !rhs)
      return std::nullopt;
    std::optional<Contraction> loops =
        getMatmulLoops(lhs, rhs, op.getResultSizes(), schema->transposesRhs);
    if (loops)
      loops->isScaled = op.getArgument("alpha") && op.getFloat("alpha") != 1.0;
    return loops;
  }

  Value buildFromProduct(Operation *operation, ImplicitLocOpBuilder &b,
                         Value product) const {
    auto op = cast<CallOp>(operation);
    Value bias = op.getTensor(findProductSchema(op)->bias);
    Type type = getTensorType(op.getResult(0)).getElementType();
    auto scale = [&](Value term, StringRef factor) {
      if (!op.getArgument(factor) || op.getFloat(factor) == 1.0)
        return term;
      return buildCall(b, "mul.Scalar",
                       {{"self", term}, {"other", op.getArgument(factor)}},
                       getSizes(b, term), getElementTypeOrSelf(term));
    };
    product = scale(product, "alpha");
    // With a factor of 0, not even NaN is added.
    if (!bias || op.getFloat("beta") == 0.0)
      return product;
    return buildCall(b, "add.Tensor",
                     {{"self", product}, {"other", scale(bias, "beta")}},
                     op.getResultSizes(), type);
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  Value buildFromWideProduct(Operation *op, ImplicitLocOpBuilder &b,
                             Value product) const {
    return buildFloatCast(b, buildFromProduct(op, b, product),
                          getFloatType(op->getResult(0)));
  }
};

/// Whether `op` picks a matrix for each row of a `bmm`, which reads them
/// transposed, as a mixture of experts does.
static bool picksExperts(CallOp op) {
  auto getReader = [](Operation *source, StringRef target) -> CallOp {
    auto readers =
        llvm::filter_to_vector(source->getUsers(), [](Operation *user) {
          return !isa<tensor::DimOp>(user);
        });
    auto call = readers.size() == 1 ? dyn_cast<CallOp>(readers[0]) : nullptr;
    return call && call.getTarget() == target ? call : nullptr;
  };
  if (op.getTarget() != "index_select" || op.getInt("dim") != 0 ||
      !op.getTensor("self") || op.getTensor("self").getType().getRank() != 3)
    return false;
  CallOp transposed = getReader(op, "transpose.int");
  return transposed && transposed.getInt("dim0") == 1 &&
         transposed.getInt("dim1") == 2 && getReader(transposed, "bmm");
}

struct LookupModel : LookupRole::ExternalModel<LookupModel, CallOp> {
  OpOperand *getTable(Operation *operation) const {
    auto op = cast<CallOp>(operation);
    if (picksExperts(op))
      return op.getTensorOperand("self");
    if (op.getTarget() != "embedding" || op.getNumResults() != 1 ||
        !op.getTensor("indices") ||
        getTensorType(op.getResult(0)).getRank() == 0)
      return nullptr;
    OpOperand *table = op.getTensorOperand("weight");
    return table && getTensorType(table->get()).getRank() == 2 ? table
                                                               : nullptr;
  }

  Value buildLookup(Operation *operation, ImplicitLocOpBuilder &b,
                    Value table) const {
    auto op = cast<CallOp>(operation);
    Sizes sizes = op.getResultSizes();
    sizes.back() = getSize(b, table, 1);
    Value rows =
        buildCall(b, "embedding",
                  {{"weight", table}, {"indices", op.getTensor("indices")}},
                  sizes, getTensorType(table).getElementType());
    rows.getDefiningOp()->setDiscardableAttrs(
        op->getDiscardableAttrDictionary());
    return rows;
  }
};

struct CompositeModel : CompositeRole::ExternalModel<CompositeModel, CallOp> {
  bool hidesContractions(Operation *op) const {
    return isDecomposableAttention(cast<CallOp>(op));
  }

  Value decompose(Operation *op, ImplicitLocOpBuilder &b) const {
    return decomposeAttention(b, cast<CallOp>(op));
  }

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method)
  std::optional<Attention> getAttention(Operation *operation) const {
    auto op = cast<CallOp>(operation);
    if (!isDecomposableAttention(op))
      return std::nullopt;
    int64_t width = op.getTensor("query").getType().getShape().back();
    std::optional<double> scale =
        op.getArgument("scale") ? op.getFloat("scale") : 1 / std::sqrt(width);
    if (width <= 0 || !scale)
      return std::nullopt;
    return Attention{op.getTensor("query"), op.getTensor("key"), *scale};
  }
};

struct PointwiseModel : PointwiseRole::ExternalModel<PointwiseModel, CallOp> {
  bool onlyPassesNaN(Operation *operation) const {
    auto op = cast<CallOp>(operation);
    auto isOdd = [](Attribute value) {
      auto number = dyn_cast<FloatAttr>(value);
      return number && !number.getValue().isFinite();
    };
    if (llvm::any_of(op.getValues(), isOdd) || op.getBool("training") == true ||
        op.getBool("train") == true)
      return false;
    StringRef name = op.getBaseName();
    // As an export writes an operator that works in place.
    if (name == "copy") {
      auto source = op.getTensor("src");
      Operation *update = source ? source.getDefiningOp() : nullptr;
      return update &&
             llvm::is_contained(update->getOperands(), op.getTensor("self"));
    }
    if (name == "div")
      return op.getFloat("other").value_or(0) != 0;
    if (name == "pow")
      return llvm::is_contained({2, 3}, op.getFloat("exponent").value_or(0));
    return llvm::is_contained(
        {"_native_batch_norm_legit_no_training", "add", "batch_norm", "clamp",
         "clone", "contiguous", "dropout", "gelu", "hardtanh", "leaky_relu",
         "mul", "relu", "relu6", "sigmoid", "silu", "sub", "tanh"},
        name);
  }
};

struct PlacementModel : PlacementRole::ExternalModel<PlacementModel, CallOp> {
  bool readsElements(Operation *operation, OpOperand &operand) const {
    auto op = cast<CallOp>(operation);
    StringRef name = op.getBaseName(), argument = op.getArgumentName(operand);
    // Without a device of their own, these make their result beside `self`.
    if (name.ends_with("_like") || name.starts_with("new_"))
      return !getStatedDevice(op);
    // PyTorch reads these sizes on the host, wherever the data is.
    if (llvm::is_contained({"batch_sizes", "input_lengths", "lengths",
                            "target_lengths", "tensor_indices_or_sections"},
                           argument))
      return false;
    return argument != "other" ||
           !llvm::is_contained({"expand_as", "reshape_as", "view_as"}, name);
  }

  DeviceAttr getStatedDevice(Operation *op) const {
    for (Attribute value : cast<CallOp>(op).getValues())
      if (auto device = dyn_cast<DeviceAttr>(value))
        return device;
    return nullptr;
  }
};
} // namespace

void qdq::registerAtenRoles(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, AtenDialect *) {
    CallOp::attachInterface<ContractionModel, LookupModel, CompositeModel,
                            PointwiseModel, PlacementModel>(*context);
    attachAtenOperatorModel(context);
    attachAtenPrecisionModel(context);
    attachAtenScalingModel(context);
    attachAtenWindowModels(context);
  });
}
