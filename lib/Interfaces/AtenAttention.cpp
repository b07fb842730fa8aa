//===- AtenAttention.cpp - Attention as two products ----------------------===//

#include "AtenAttention.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

#include <cmath>

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

/// How many query heads read each head of `shared`; 0 if that is not static.
static int64_t getGroupSize(CallOp op, Value shared) {
  RankedTensorType query = op.getTensor("query").getType();
  if (!op.getBool("enable_gqa").value_or(false) || query.getRank() < 3)
    return 1;
  int64_t heads = query.getDimSize(query.getRank() - 3);
  int64_t sharedHeads = getTensorType(shared).getDimSize(query.getRank() - 3);
  return heads > 0 && sharedHeads > 0 && heads % sharedHeads == 0
             ? heads / sharedHeads
             : 0;
}

bool aten::isDecomposableAttention(CallOp op) {
  if (op.getTarget() != "scaled_dot_product_attention" ||
      op.getNumResults() != 1 || !getFloatType(op.getResult(0)) ||
      op.getFloat("dropout_p").value_or(0) != 0)
    return false;
  RankedTensorType result = getTensorType(op.getResult(0));
  for (StringRef name : {"query", "key", "value"}) {
    auto tensor = op.getTensor(name);
    if (!tensor || tensor.getType().getRank() != result.getRank() ||
        tensor.getType().getElementType() != result.getElementType() ||
        result.getRank() < 2 || getGroupSize(op, tensor) == 0)
      return false;
  }
  return op.getTensor("query").getType().getShape().drop_back() ==
         result.getShape().drop_back();
}

/// Repeats each head of a key or value for the query heads that read it.
static Value repeatHeads(ImplicitLocOpBuilder &b, Value shared,
                         int64_t groupSize) {
  if (groupSize == 1)
    return shared;
  RankedTensorType type = getTensorType(shared);
  int64_t headAxis = type.getRank() - 3;
  Sizes sizes = getSizes(b, shared);
  Sizes grouped = sizes;
  grouped.insert(&grouped[headAxis + 1], b.getIndexAttr(1));
  shared =
      buildCall(b, "unsqueeze",
                {{"self", shared}, {"dim", b.getI64IntegerAttr(headAxis + 1)}},
                grouped, type.getElementType());
  grouped[headAxis + 1] = b.getIndexAttr(groupSize);
  shared = buildCall(b, "expand", {{"self", shared}, {"size", grouped}},
                     grouped, type.getElementType());
  sizes[headAxis] = b.getIndexAttr(type.getDimSize(headAxis) * groupSize);
  return buildCall(b, "reshape", {{"self", shared}, {"shape", sizes}}, sizes,
                   type.getElementType());
}

static Value buildCausalMask(ImplicitLocOpBuilder &b, const Sizes &scores) {
  Sizes sizes(scores.end() - 2, scores.end());
  Type truth = b.getI1Type();
  Value ones =
      buildCall(b, "ones", {{"size", sizes}, {"dtype", TypeAttr::get(truth)}},
                sizes, truth);
  return buildCall(b, "tril", {{"self", ones}}, sizes, truth);
}

static OpFoldResult buildDefaultScale(ImplicitLocOpBuilder &b, Value query) {
  OpFoldResult width = getSizes(b, query).back();
  if (std::optional<int64_t> known = getConstantIntValue(width))
    return b.getF64FloatAttr(1 / std::sqrt(*known));
  return math::RsqrtOp::create(b,
                               buildCast(b, cast<Value>(width), b.getF64Type()))
      .getResult();
}

Value aten::decomposeAttention(ImplicitLocOpBuilder &b, CallOp op) {
  auto getHeads = [&](StringRef name) {
    return repeatHeads(b, op.getTensor(name),
                       getGroupSize(op, op.getTensor(name)));
  };
  Value query = op.getTensor("query");
  Value key = getHeads("key");
  Value value = getHeads("value");
  Type type = getTensorType(op.getResult(0)).getElementType();
  Attribute last = b.getI64IntegerAttr(-1);
  // As in PyTorch, the scores of 16-bit inputs are f32; f16 would overflow.
  Type wide = isHalf(type) ? b.getF32Type() : type;
  auto widen = [&](Value factor) {
    return isHalf(getTensorType(factor).getElementType())
               ? markImplicitCasts(factor, buildFloatCast(b, factor, wide))
               : factor;
  };

  Sizes keySizes = getSizes(b, key);
  std::swap(keySizes.back(), keySizes[keySizes.size() - 2]);
  key = buildCall(
      b, "transpose.int",
      {{"self", key}, {"dim0", b.getI64IntegerAttr(-2)}, {"dim1", last}},
      keySizes, type);

  Sizes sizes = op.getResultSizes();
  sizes.back() = keySizes.back();
  auto buildScores = [&](StringRef target, ArrayRef<NamedArgument> arguments) {
    return buildCall(b, target, arguments, sizes, wide);
  };
  OpFoldResult scale = op.getArgument("scale");
  if (!scale)
    scale = buildDefaultScale(b, query);
  Value scores =
      buildScores("matmul", {{"self", widen(query)}, {"other", widen(key)}});
  scores = buildScores("mul.Scalar", {{"self", scores}, {"other", scale}});

  auto applyMask = [&](Value mask) {
    if (!getTensorType(mask).getElementType().isInteger(1))
      return buildScores("add.Tensor", {{"self", scores}, {"other", mask}});
    Attribute excluded =
        b.getF64FloatAttr(-std::numeric_limits<double>::infinity());
    return buildScores(
        "where.ScalarOther",
        {{"condition", mask}, {"self", scores}, {"other", excluded}});
  };
  if (Value mask = op.getTensor("attn_mask"))
    scores = applyMask(mask);
  if (op.getBool("is_causal").value_or(false))
    scores = applyMask(buildCausalMask(b, sizes));

  Value weights =
      buildScores("_safe_softmax", {{"self", scores}, {"dim", last}});
  Value result =
      buildCall(b, "matmul", {{"self", weights}, {"other", widen(value)}},
                op.getResultSizes(), wide);
  return markImplicitCasts(result, buildFloatCast(b, result, type));
}
