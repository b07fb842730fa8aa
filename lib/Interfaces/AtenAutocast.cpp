//===- AtenAutocast.cpp - PyTorch's autocast policy -----------------------===//
//
// These are the registrations of PyTorch 2.14, which
// test/python/test_autocast_policy.py reads back from its dispatcher.
//
//===----------------------------------------------------------------------===//

#include "Models.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;

using PolicyTable = DenseMap<std::pair<DeviceKind, StringRef>, AutocastPolicy>;

static PolicyTable buildPolicyTable() {
  constexpr DeviceKind cpu = DeviceKind::CPU, cuda = DeviceKind::CUDA;
  PolicyTable table;
  auto add = [&](ArrayRef<DeviceKind> devices, AutocastPolicy policy,
                 StringRef targets) {
    for (StringRef target : llvm::split(targets, ' '))
      for (DeviceKind device : devices)
        table[{device, target}] = policy;
  };
  add({cpu, cuda}, AutocastPolicy::Lower,
      "_convolution.deprecated addbmm addmm baddbmm bmm conv1d conv2d "
      "conv3d conv_tbc conv_transpose1d conv_transpose2d.input "
      "conv_transpose3d.input linalg_vecdot linear matmul mm prelu "
      "scaled_dot_product_attention");
  add({cpu}, AutocastPolicy::Lower,
      "_addmm_activation _native_multi_head_attention conv1d.padding "
      "conv2d.padding conv3d.padding mkldnn_rnn_layer");
  add({cuda}, AutocastPolicy::Lower,
      "_convolution _cudnn_rnn _scaled_dot_product_flash_attention "
      "_thnn_fused_gru_cell _thnn_fused_lstm_cell addmv addr chain_matmul "
      "convolution cudnn_convolution cudnn_convolution_transpose einsum "
      "gru_cell linalg_multi_dot lstm_cell mv rnn_relu_cell rnn_tanh_cell");
  add({cpu, cuda}, AutocastPolicy::Float32,
      "binary_cross_entropy_with_logits cdist cosine_embedding_loss "
      "hinge_embedding_loss huber_loss kl_div l1_loss linalg_matrix_sqrth "
      "margin_ranking_loss mse_loss multi_margin_loss "
      "multilabel_margin_loss nll_loss nll_loss2d poisson_nll_loss prod "
      "prod.dim_int smooth_l1_loss soft_margin_loss triplet_margin_loss");
  add({cpu}, AutocastPolicy::Float32,
      "_grid_sampler_2d_cpu_fallback _lu_with_info adaptive_avg_pool3d "
      "adaptive_max_pool3d avg_pool3d binary_cross_entropy cholesky_inverse "
      "cholesky_solve cross_entropy_loss ctc_loss.IntList ctc_loss.Tensor "
      "fake_quantize_per_tensor_affine fft_fft fft_fft2 fft_fftn fft_hfft "
      "fft_ifft fft_ifft2 fft_ifftn fft_ihfft fft_irfft fft_irfft2 "
      "fft_irfftn fft_rfft fft_rfft2 fft_rfftn fractional_max_pool2d "
      "fractional_max_pool3d geqrf grid_sampler grid_sampler_2d "
      "grid_sampler_3d inverse linalg_cholesky linalg_cholesky_ex "
      "linalg_cond linalg_cond.p_str linalg_eig linalg_eigh linalg_eigvals "
      "linalg_eigvalsh linalg_householder_product linalg_inv linalg_inv_ex "
      "linalg_lstsq linalg_matrix_rank linalg_matrix_rank.atol_rtol_float "
      "linalg_matrix_rank.atol_rtol_tensor linalg_matrix_rank.tol_tensor "
      "linalg_qr linalg_solve linalg_svd linalg_svdvals linalg_tensorinv "
      "linalg_tensorsolve lu_solve max_pool3d max_unpool2d max_unpool3d "
      "multilabel_margin_loss_forward nanquantile nanquantile.scalar orgqr "
      "ormqr pinverse polar quantile quantile.scalar reflection_pad1d "
      "reflection_pad2d replication_pad1d replication_pad2d "
      "replication_pad3d stft stft.center svd trace triangular_solve "
      "view_as_complex");
  add({cuda}, AutocastPolicy::Float32,
      "_upsample_bicubic2d_aa _upsample_bilinear2d_aa "
      "_upsample_nearest_exact1d _upsample_nearest_exact2d "
      "_upsample_nearest_exact3d acos asin cosh cosine_similarity cumprod "
      "cumsum dist erfinv exp expm1 frobenius_norm.dim group_norm "
      "layer_norm linalg_matrix_norm linalg_matrix_norm.str_ord "
      "linalg_vector_norm log log10 log1p log2 log_softmax.int logsumexp "
      "native_layer_norm norm.Scalar norm.ScalarOpt_dim nuclear_norm "
      "nuclear_norm.dim pdist pow.Scalar pow.Tensor_Scalar "
      "pow.Tensor_Tensor reciprocal renorm rms_norm rsqrt sinh softmax.int "
      "softplus sum sum.dim_IntList tan upsample_bicubic2d "
      "upsample_bilinear2d upsample_linear1d upsample_nearest1d "
      "upsample_nearest2d upsample_nearest3d upsample_trilinear3d");
  add({cpu}, AutocastPolicy::Promote, "cat index_copy stack");
  add({cuda}, AutocastPolicy::Promote,
      "addcdiv addcmul atan2 bilinear cross dot grid_sampler index_put "
      "scatter_add tensordot vdot");

  // These have no registration, but are made of operators that have.
  add({cpu, cuda}, AutocastPolicy::Lower,
      "linalg_matmul lstm.data lstm.input rnn_relu.data rnn_relu.input "
      "rnn_tanh.data rnn_tanh.input");
  add({cpu}, AutocastPolicy::Lower,
      "chain_matmul einsum inner linalg_multi_dot rnn_relu_cell rnn_tanh_cell "
      "tensordot");
  add({cuda}, AutocastPolicy::Lower,
      "conv1d.padding conv2d.padding conv3d.padding gru.data gru.input");
  add({cuda}, AutocastPolicy::Float32,
      "_upsample_bicubic2d_aa.vec _upsample_bilinear2d_aa.vec "
      "_upsample_nearest_exact1d.vec _upsample_nearest_exact2d.vec "
      "_upsample_nearest_exact3d.vec "
      "arccos arcsin cross_entropy_loss cumulative_trapezoid.dx "
      "cumulative_trapezoid.x linalg_norm nll_loss_nd norm_except_dim "
      "pairwise_distance special_erfinv special_expm1 special_log1p "
      "special_log_softmax special_logsumexp special_softmax square "
      "trapezoid.dx trapezoid.x upsample_bicubic2d.vec upsample_bilinear2d.vec "
      "upsample_linear1d.vec upsample_nearest1d.vec upsample_nearest2d.vec "
      "upsample_nearest3d.vec upsample_trilinear3d.vec");
  add({cpu}, AutocastPolicy::Float32, "nll_loss_nd");
  add({cpu}, AutocastPolicy::Promote, "gru.data gru.input gru_cell lstm_cell");
  add({cuda}, AutocastPolicy::Promote, "inner");
  return table;
}

/// The operator that a call comes down to; for `pad`, its mode decides.
static std::string getDispatchedTarget(aten::CallOp op) {
  auto mode = dyn_cast_if_present<StringAttr>(
      dyn_cast_if_present<Attribute>(op.getArgument("mode")));
  if (op.getTarget() != "pad" || !mode ||
      (mode != "reflect" && mode != "replicate"))
    return op.getTarget().str();
  return (mode == "reflect" ? "reflection_pad" : "replication_pad") +
         std::to_string(op.getList("pad").size() / 2) + "d";
}

AutocastPolicy qdq::lookupAutocastPolicy(aten::CallOp op, DeviceKind device) {
  static const PolicyTable table = buildPolicyTable();
  AutocastPolicy policy = table.lookup({device, getDispatchedTarget(op)});
  // On CUDA, f32 is only the default of an operator that takes a dtype.
  if (device == DeviceKind::CUDA && policy == AutocastPolicy::Float32 &&
      op.getArgument("dtype"))
    return AutocastPolicy::None;
  // A gated cell multiplies in the autocast dtype, but keeps that of its state.
  if (SmallVector<OpFoldResult> state = op.getList("hx");
      policy == AutocastPolicy::Promote && !state.empty())
    if (auto hidden = dyn_cast_if_present<Value>(state.back());
        hidden && isHalf(getElementTypeOrSelf(hidden)))
      return AutocastPolicy::Lower;
  return policy;
}
