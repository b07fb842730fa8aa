//===- TrainingKernel.cpp - Quantizer code for single tensors -------------===//

#include "qdq/Training/TrainingKernel.h"
#include "KernelBody.h"
#include "qdq/Codegen/IR/Kernel.h"
#include "qdq/Conversion/Passes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Pass/PassManager.h"

using namespace mlir;
using namespace mlir::qdq;
using Kind = TrainingKernelKind;

/// Each half of a code has a table with an entry for each of its values.
static constexpr int64_t kMostBitsInHalf = 15;

/// A GPU decodes this many weights at once.
static constexpr int64_t kLeastFourBitRun = 16;

bool qdq::needsFormat(Kind kind) {
  return !llvm::is_contained({Kind::MaskGradient, Kind::FindRange,
                              Kind::Entropy, Kind::EntropyGradient,
                              Kind::CompressScales, Kind::ExpandScales,
                              Kind::Rotate, Kind::FusedGradient},
                             kind);
}

static bool takesFormat(Kind kind, FormatAttr format) {
  switch (kind) {
  case Kind::RoundBlocks:
  case Kind::RoundBlocksGradient:
  case Kind::Fused:
    return true;
  case Kind::RoundToWidths:
  case Kind::WidthsGradient:
  case Kind::TrackWidth:
    return format.getTraits().takesWidths;
  case Kind::ToIndices:
  case Kind::FromIndices:
    return !format.getDigits().radices.empty();
  case Kind::Pack4Bit:
  case Kind::Unpack4Bit:
  case Kind::Linear4Bit:
  case Kind::Linear4BitGradient:
    return isa<TableFormatAttr>(format);
  default:
    return format.getTraits().scaling == Scaling::Range;
  }
}

static bool takesFusedSpec(const TrainingKernelSpec &spec) {
  const FusedSpec &fused = spec.fused;
  auto divides = [&](int64_t run) {
    return fused.length > 0 && run > 0 && fused.length % run == 0;
  };
  bool hasRange = fused.source == ParamSource::Range ||
                  fused.source == ParamSource::Observed;
  if (!fused.resultType || spec.block.size() != 2 ||
      (fused.length < 1 && ShapedType::isStatic(fused.length)) ||
      (hasRange && spec.format &&
       spec.format.getTraits().scaling != Scaling::Range))
    return false;
  if (fused.rotation != 0 &&
      !(divides(fused.rotation) && RotateOp::isValidSize(fused.rotation)))
    return false;
  if (spec.block[1] == kWholeAxis)
    return spec.block[0] == 1 || spec.block[0] == kWholeAxis;
  return spec.block[0] == 1 && divides(spec.block[1]) && !hasRange;
}

static bool takesBlock(const TrainingKernelSpec &spec) {
  ArrayRef<int64_t> block = spec.block;
  int64_t longest = 1;
  switch (spec.kind) {
  case Kind::Fused:
  case Kind::FusedGradient:
    return takesFusedSpec(spec);
  case Kind::Linear4Bit:
  case Kind::Linear4BitGradient:
    return block.size() == 3 &&
           llvm::all_of(block,
                        [](int64_t size) {
                          return size > 0 && size % kLeastFourBitRun == 0;
                        }) &&
           block[1] % block[2] == 0;
  case Kind::Entropy:
  case Kind::EntropyGradient:
    return block.size() == 2 && block[0] >= 0 && block[1] > 0 &&
           std::max(block[0], block[1]) <= kMostBitsInHalf;
  case Kind::Pack4Bit:
  case Kind::Unpack4Bit:
  case Kind::CompressScales:
  case Kind::ExpandScales:
    return block.size() == 1 && block[0] > 0;
  case Kind::Rotate:
    return !block.empty() && block.size() <= 2 &&
           RotateOp::isValidSize(block[0]);
  case Kind::RoundBlocks:
  case Kind::RoundBlocksGradient:
    longest = std::numeric_limits<int32_t>::max();
    [[fallthrough]];
  default:
    return llvm::all_of(block, [&](int64_t length) {
      return length == kWholeAxis || (length > 0 && length <= longest);
    });
  }
}

static SmallVector<Value> buildResults(KernelBody body, Kind kind) {
  switch (kind) {
  case Kind::FakeQuant:
  case Kind::FakeQuantWithMask:
    return body.buildForward();
  case Kind::MaskGradient:
    return {body.buildMaskGradient()};
  case Kind::Gradient:
  case Kind::GradientWithScale:
    return body.buildBackward();
  case Kind::FindRange:
    return body.buildRange();
  case Kind::Observe:
    return body.buildObserver();
  case Kind::RoundBlocks:
  case Kind::RoundBlocksGradient:
    return {body.buildRoundBlocks()};
  case Kind::RoundToWidths:
    return {body.buildRoundToWidths()};
  case Kind::WidthsGradient:
    return body.buildWidthsGradient();
  case Kind::TrackWidth:
    return {body.buildTrackWidth()};
  case Kind::ToIndices:
    return {body.buildToIndices()};
  case Kind::FromIndices:
    return {body.buildFromIndices()};
  case Kind::Entropy:
    return body.buildEntropy();
  case Kind::EntropyGradient:
    return {body.buildEntropyGradient()};
  case Kind::Pack4Bit:
    return body.buildPack4Bit();
  case Kind::Unpack4Bit:
    return {body.buildUnpack4Bit()};
  case Kind::CompressScales:
    return body.buildCompressScales();
  case Kind::ExpandScales:
    return {body.buildExpandScales()};
  case Kind::Rotate:
    return {body.buildRotation()};
  case Kind::Fused:
    return body.buildFused();
  case Kind::FusedGradient:
    return {body.buildFusedGradient()};
  case Kind::Linear4Bit:
  case Kind::Linear4BitGradient:
    return {body.buildLinear4Bit()};
  }
  llvm_unreachable("unknown kind of kernel");
}

OwningOpRef<ModuleOp> qdq::buildTrainingKernel(const TrainingKernelSpec &spec,
                                               Location loc) {
  if (needsFormat(spec.kind) && !takesFormat(spec.kind, spec.format)) {
    emitError(loc) << "this operator does not take the format "
                   << spec.format.getUserName();
    return nullptr;
  }
  if (!takesBlock(spec)) {
    emitError(loc) << "this operator does not take the block [" << spec.block
                   << "]";
    return nullptr;
  }
  loc.getContext()
      ->loadDialect<QDQDialect, arith::ArithDialect, cf::ControlFlowDialect,
                    func::FuncDialect, kernel::KernelDialect,
                    linalg::LinalgDialect, math::MathDialect,
                    tensor::TensorDialect>();
  OwningOpRef<ModuleOp> module = ModuleOp::create(loc);
  auto b = ImplicitLocOpBuilder::atBlockEnd(loc, module->getBody());
  auto function =
      func::FuncOp::create(b, "quantizer", b.getFunctionType({}, {}));
  b.setInsertionPointToStart(function.addEntryBlock());
  auto end = func::ReturnOp::create(b, buildResults({b, spec}, spec.kind));
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     end.getOperandTypes()));
  // Here, since `qdq-convert` would send values through codes, which lack NaN.
  PassManager pm(loc.getContext());
  pm.addPass(createLowerToLinalgPass());
  if (failed(verify(*module)) || failed(pm.run(*module)))
    return nullptr;
  return module;
}
