//===- AtenPrecision.cpp - The dtype rules of PyTorch's operators ---------===//

#include "Models.h"
#include "qdq/Builders/Sizes.h"
#include "qdq/Interfaces/Precision.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;
using namespace mlir::qdq::aten;

namespace {
enum class DTypeRule : uint8_t {
  /// Inputs may differ, and the result has their promoted type.
  Promotes,
  /// Inputs have to agree.
  Strict,
  /// Inputs may differ, and the result has the type of the first.
  FollowsFirst,
  /// The result has the type of `other`.
  FollowsOther,
  /// The parameters of a 16-bit input may all be f32, on some devices.
  Normalizes,
};
} // namespace

static DTypeRule getRule(CallOp op) {
  static const llvm::StringMap<DTypeRule> rules = [] {
    llvm::StringMap<DTypeRule> table;
    auto add = [&](DTypeRule rule, StringRef names) {
      for (StringRef name : llvm::split(names, ' '))
        table[name] = rule;
    };
    add(DTypeRule::Strict,
        "_addmm_activation _cdist_forward _convolution _embedding_bag "
        "_native_multi_head_attention "
        "_transformer_encoder_layer_fwd addbmm addmm addmv allclose baddbmm "
        "bilinear binary_cross_entropy bmm cdist chain_matmul conv1d conv2d "
        "conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d "
        "convolution cross dot einsum embedding_bag grid_sampler gru gru_cell "
        "grid_sampler_2d grid_sampler_3d "
        "heaviside index_add index_copy index_put index_reduce inner isclose "
        "lerp linalg_cross linalg_matmul linalg_multi_dot linalg_solve "
        "linalg_vecdot "
        "linear lstm lstm_cell masked_scatter matmul meshgrid mm mv nll_loss "
        "nll_loss_nd prelu rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell "
        "scaled_dot_product_attention scatter scatter_add scatter_reduce "
        "tensordot vdot");
    add(DTypeRule::FollowsFirst,
        "copy diagonal_scatter expand_as fill index_fill masked_fill "
        "reshape_as "
        "rms_norm select_scatter slice_scatter view_as");
    add(DTypeRule::FollowsOther, "type_as");
    add(DTypeRule::Normalizes,
        "_native_batch_norm_legit _native_batch_norm_legit_no_training "
        "batch_norm group_norm instance_norm layer_norm native_batch_norm "
        "native_group_norm native_layer_norm");
    return table;
  }();
  return op.getTarget() == "to.other" ? DTypeRule::FollowsOther
                                      : rules.lookup(op.getBaseName());
}

/// Whether an einsum sums over a label that two of its inputs share. Otherwise
/// it only multiplies, which promotes.
static bool sumsProducts(CallOp op) {
  auto equation = dyn_cast_if_present<StringAttr>(
      dyn_cast_if_present<Attribute>(op.getArgument("equation")));
  auto [inputs, result] = (equation ? equation.getValue() : "").split("->");
  return llvm::any_of(
      inputs, [&, inputs = inputs, result = result](char label) {
        auto has = [&](StringRef labels) { return labels.contains(label); };
        return llvm::isAlpha(label) && !has(result) &&
               llvm::count_if(llvm::split(inputs, ','), has) > 1;
      });
}

/// Whether an operator that usually calls `mm` or `bmm` does without.
static bool avoidsMatrixProduct(CallOp op) {
  if (op.getTarget() == "tensordot" || op.getTarget() == "inner")
    return op.getNumResults() == 1 &&
           getTensorType(op.getResult(0)).getRank() == 0;
  return op.getTarget() == "einsum" && !sumsProducts(op);
}

static Operands getStrictInputs(CallOp op, Operands inputs) {
  StringRef name = op.getBaseName();
  if (name == "einsum" && !sumsProducts(op))
    return {};
  llvm::erase_if(inputs, [&](OpOperand *input) {
    StringRef argument = op.getArgumentName(*input);
    RankedTensorType type = getTensorType(input->get());
    return (argument == "attn_mask" && type.getElementType().isF32()) ||
           ((name == "lerp" || name == "index_put") && type.getRank() == 0);
  });
  // The activation leads, though `addmm` and its like start with the bias.
  if (inputs.size() == 3 && (name.contains("addm") || name.contains("addbmm")))
    std::rotate(inputs.begin(), inputs.begin() + 1, inputs.end());
  return inputs;
}

/// All tensors of a product or a convolution, if only some of them are floats.
static Operands getMixedFactors(CallOp op) {
  StringRef name = op.getBaseName();
  if (getRule(op) != DTypeRule::Strict ||
      !(name.contains("conv") || name.ends_with("mm") || name.ends_with("mv") ||
        name == "linear" || name == "matmul" || name == "dot"))
    return {};
  Operands tensors;
  for (OpOperand &operand : op->getOpOperands())
    if (isa<TensorType>(operand.get().getType()))
      tensors.push_back(&operand);
  size_t numFloats = llvm::count_if(op->getOperands(), getFloatType);
  return numFloats > 0 && numFloats < tensors.size() ? tensors : Operands();
}

static Operands getNormalizedInputs(CallOp op, Operands inputs,
                                    DeviceKind device) {
  StringRef name = op.getBaseName();
  if (device == DeviceKind::CUDA) {
    if (name.contains("layer_norm") || name.contains("group_norm"))
      return inputs;
    llvm::erase_if(inputs, [&](OpOperand *input) {
      return op.getArgumentName(*input).starts_with("running_");
    });
  }
  auto isF32 = [](OpOperand *each) {
    return getFloatType(each->get()).isF32();
  };
  if (inputs.empty() || (isHalf(getFloatType(inputs[0]->get())) &&
                         llvm::all_of(llvm::drop_begin(inputs), isF32)))
    return {};
  return inputs;
}

/// PyTorch's promotion, in which a 0-d tensor counts only among its like.
static Type promoteInputs(Operands inputs) {
  auto isScalar = [](OpOperand *input) {
    return getTensorType(input->get()).getRank() == 0;
  };
  if (!llvm::all_of(inputs, isScalar))
    llvm::erase_if(inputs, isScalar);
  return getPromotedType(inputs);
}

/// The dtype of the first float result; null if the inputs do not decide it.
static Type inferDType(CallOp op, const Operands &inputs) {
  if (inputs.empty() || op.getArgument("dtype") ||
      op.getArgument("out_dtype") || op.getBool("half_to_float") == true)
    return nullptr;
  switch (getRule(op)) {
  case DTypeRule::Promotes:
    return promoteInputs(inputs);
  case DTypeRule::Strict: {
    Operands matched = getStrictInputs(op, inputs);
    return matched.empty() ? promoteInputs(inputs)
                           : getFloatType(matched[0]->get());
  }
  case DTypeRule::FollowsOther:
    return getFloatType(inputs.back()->get());
  case DTypeRule::FollowsFirst:
  case DTypeRule::Normalizes:
    return getFloatType(inputs[0]->get());
  }
  llvm_unreachable("unknown dtype rule");
}

// MLIR's external models override by hiding.
// NOLINTBEGIN(bugprone-derived-method-shadowing-base-method)
namespace {
struct PrecisionModel : UniformPrecisionModel<PrecisionModel> {
  AutocastPolicy getAutocastPolicy(Operation *op, DeviceKind device) const {
    auto call = cast<CallOp>(op);
    if (device == DeviceKind::CPU && avoidsMatrixProduct(call))
      return AutocastPolicy::None;
    return lookupAutocastPolicy(call, device);
  }

  Operands getFloatInputs(Operation *op) const {
    // Nothing is known of operators from other namespaces, and a view as
    // another dtype depends on the bits.
    StringRef target = cast<CallOp>(op).getTarget();
    if (target.contains("::") || target == "view.dtype")
      return {};
    return getFloatTensors(op->getOpOperands());
  }

  Operands getMatchedInputs(Operation *operation, DeviceKind device) const {
    auto op = cast<CallOp>(operation);
    DTypeRule rule = getRule(op);
    if (Operands tensors = getMixedFactors(op); !tensors.empty())
      return tensors;
    if (rule == DTypeRule::Strict)
      return getStrictInputs(op, getFloatInputs(op));
    if (rule == DTypeRule::Normalizes)
      return getNormalizedInputs(op, getFloatInputs(op), device);
    return {};
  }

  SmallVector<Value> retype(Operation *op, const Retyping &) const {
    if (cast<CallOp>(op).getTarget() == "broadcast_tensors") {
      for (auto [input, result] :
           llvm::zip(cast<CallOp>(op).getInputs(), op->getResults()))
        result.setType(withElementType(result, getElementTypeOrSelf(input)));
      return op->getResults();
    }
    auto first = llvm::find_if(op->getResults(), getFloatType);
    Type dtype = inferDType(cast<CallOp>(op), getFloatInputs(op));
    if (dtype && first != op->result_end())
      retypeResults(op, {getFloatType(*first), dtype});
    return op->getResults();
  }
};
} // namespace
// NOLINTEND(bugprone-derived-method-shadowing-base-method)

void qdq::attachAtenPrecisionModel(MLIRContext *context) {
  CallOp::attachInterface<PrecisionModel>(*context);
}
