//===- TrainingKernel.h - Quantizer code for single tensors -----*- C++ -*-===//

#ifndef QDQ_TRAINING_TRAININGKERNEL_H
#define QDQ_TRAINING_TRAININGKERNEL_H

#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Runtime/Model.h"

namespace mlir::qdq {

/// What a kernel takes, and then what it gives. `scale`, `zero` (i32), `min`
/// and `max` have one element per block; the others have the tensor's shape.
enum class TrainingKernelKind : uint8_t {
  /// x, scale, zero -> y
  FakeQuant,
  /// x, scale, zero -> y, and where the gradient passes
  FakeQuantWithMask,
  /// dy, mask -> dx
  MaskGradient,
  /// dy, x, scale, zero -> dx
  Gradient,
  /// dy, x, scale, zero -> dx, dscale
  GradientWithScale,
  /// x -> min, max
  FindRange,
  /// A batch's min and max, the recorded ones, and a momentum, which is
  /// negative to widen the range instead -> min, max, scale, zero
  Observe,
  /// x -> y, with the parameters of each block of x itself
  RoundBlocks,
  /// dy, x -> dx
  RoundBlocksGradient,
  /// x, and k, i and f for each block -> y
  RoundToWidths,
  /// dy, x, k, i, f -> dx, di, df
  WidthsGradient,
  /// min, max, i, f, and how far i may fall -> the i that holds the range
  TrackWidth,
  /// A row of elements -> the index of each run of digits
  ToIndices,
  /// A row of indices -> `indices x digits` of f32
  FromIndices,
  /// `tokens x bits` of logits -> each token's entropy over all codes, and its
  /// probabilities of the codes of the first and of the last bits. `block` has
  /// the numbers of those bits.
  Entropy,
  /// The logits, and the gradients of those three -> that of the logits
  EntropyGradient,
  /// A row of elements -> bytes, absmax; as bitsandbytes stores them
  Pack4Bit,
  /// bytes, absmax, a row that is not read but for its length -> elements
  Unpack4Bit,
  /// A row of f32, a sorted table of 256 -> bytes, absmax
  CompressScales,
  /// bytes, absmax, the table, an offset -> a row of f32
  ExpandScales,
  /// `rows x size` or `rows x size x columns` -> rotated along `size`. `block`
  /// has that size, and a 1 for any columns.
  Rotate,
  /// All of a quantizer, for `rows x length`: x, and what its `ParamSource`
  /// takes -> y, the mask if there is one, and what the source gives
  Fused,
  /// dy, mask -> dx
  FusedGradient,
  /// `rows x inputs`, bytes, absmax -> `rows x outputs`, by a GEMM that decodes
  /// the weight. `block` has the outputs, the inputs, and the length of a
  /// block.
  Linear4Bit,
  /// `rows x outputs`, bytes, absmax -> `rows x inputs`
  Linear4BitGradient,
};

/// Where a fused quantizer has its scales from.
enum class ParamSource : uint8_t {
  /// It takes `scale` and `zero`.
  Given,
  /// The format's rule for each block of x.
  Blocks,
  /// The finite range of each block of x.
  Range,
  /// It takes the recorded `min` and `max`, moves them towards that range, and
  /// gives `min`, `max`, `scale` and `zero`. For a single block, those may be
  /// written over the recorded ones.
  Observed,
};

/// The rest of the spec for the kinds from `Fused` on.
struct FusedSpec {
  ParamSource source = ParamSource::Given;
  /// Of `y` and its gradient, which saves autocast its cast. For a
  /// 4-bit layer, the type that its weight had.
  FloatType resultType;
  /// Of a row. It has to be static for groups and for a rotation.
  int64_t length = ShapedType::kDynamic;
  /// The length of the runs that are rotated first, and back in the end; or 0.
  int64_t rotation = 0;
  bool hasMask = false;
  /// Negative to widen the range instead.
  float momentum = 1;
  /// Whether a tensor that is not all finite leaves a recorded range alone.
  bool skipsOverflow = false;
};

struct TrainingKernelSpec {
  TrainingKernelKind kind;
  /// May be null unless `needsFormat`.
  FormatAttr format;
  /// Of `x` and its gradients.
  FloatType type;
  /// For each axis 1 or `kWholeAxis`, or a group's length where the kernel
  /// takes the parameters from the values.
  SmallVector<int64_t> block;
  bool symmetric = false;
  FusedSpec fused = {};
  bool isForGPU = false;
};

bool needsFormat(TrainingKernelKind kind);

/// Builds the kernel as a module with one function, for any sizes. Null after
/// an error, if the parts of `spec` do not go together.
OwningOpRef<ModuleOp> buildTrainingKernel(const TrainingKernelSpec &spec,
                                          Location loc);

/// Compiles a module without weights for this CPU or the GPU that it names, or
/// takes its code from the cache on disk. Null after an error.
std::unique_ptr<qdqrt::Model> loadKernel(OwningOpRef<ModuleOp> module,
                                         const qdqrt::CudaHooks &hooks = {});

} // namespace mlir::qdq

#endif // QDQ_TRAINING_TRAININGKERNEL_H
