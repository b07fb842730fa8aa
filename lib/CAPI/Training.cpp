//===- Training.cpp - Quantization-aware training from C ------------------===//

#include "qdq-c/Training.h"
#include "Reporter.h"
#include "Wrap.h"
#include "qdq/Builders/FloatTypes.h"
#include "qdq/Calibration/Histogram.h"
#include "qdq/Compiler/Compiler.h"
#include "qdq/Conversion/Passes.h"
#include "qdq/Import/Importer.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Recipe/Mase.h"
#include "qdq/Training/TrainingKernel.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::catchError;
namespace json = llvm::json;

static_assert(QdqKernelLinear4BitGradient ==
              static_cast<int>(TrainingKernelKind::Linear4BitGradient));
static_assert(QdqParamsObserved == static_cast<int>(ParamSource::Observed));

struct QdqKernel {
  std::unique_ptr<qdqrt::Model> model;
  size_t rank;
};

static FormatAttr getFormat(Reporter &reporter, const char *name) {
  reporter.session.getContext()->loadDialect<QDQDialect>();
  FormatAttr format = lookupFormat(name, reporter.getLoc());
  reporter.check(success(format != nullptr));
  return format;
}

QdqError *qdqPlanTraining(const QdqExportedProgram *programs,
                          size_t numPrograms, const char *recipe,
                          QdqStringCallback print, void *printData,
                          QdqStringCallback warn, void *warnData) {
  return catchError([&] {
    Reporter reporter(warn, warnData);
    std::vector<ExportedProgram> sources;
    for (const QdqExportedProgram &each : ArrayRef(programs, numPrograms))
      sources.push_back({each.json, {}, each.hasExactRanges});
    FailureOr<OwningOpRef<ModuleOp>> module =
        importForChecking(sources, reporter.getLoc());
    reporter.check(module);
    FailureOr<std::string> plan = planTraining(**module, recipe);
    reporter.check(plan);
    print(plan->data(), plan->size(), printData);
  });
}

bool qdqHasLowering(const char *target) { return hasLowering(target); }

QdqError *qdqFormatGetCodeRange(const char *format, int64_t *lo, int64_t *hi) {
  return catchError([&] {
    Reporter reporter;
    std::optional<CodeRange> range =
        getFormat(reporter, format).getAffineRange();
    if (!range)
      qdqrt::fail("the format '", format, "' has no integer codes");
    *lo = range->lo;
    *hi = range->hi;
  });
}

QdqError *qdqHistogramChooseRange(const int64_t *counts,
                                  const QdqClipping *clipping, float range[2]) {
  return catchError([&] {
    std::optional<ClippingMethod> method =
        symbolizeClippingMethod(clipping->method);
    bool isPercentile =
        clipping->percentile > 50 && clipping->percentile <= 100;
    if (!method || clipping->numSteps < 1 || !isPercentile)
      qdqrt::fail("clipping needs a known method, at least one step, and a "
                  "percentile above 50 and at most 100");
    llvm::copy(Histogram({counts, Histogram::kNumBins})
                   .chooseRange({*method, clipping->percentile,
                                 clipping->numSteps, clipping->isSymmetric}),
               range);
  });
}

QdqError *qdqFormatDescribe(const char *name, QdqStringCallback print,
                            void *printData) {
  return catchError([&] {
    constexpr StringLiteral kScalings[] = {"range", "own", "none"};
    constexpr StringLiteral kGradients[] = {"other", "mask", "identity"};
    Reporter reporter;
    FormatAttr format = getFormat(reporter, name),
               inTraining = format.getTrainingFormat();
    FormatTraits traits = format.getTraits();
    Digits digits = format.getDigits();
    json::Object description{
        {"name", format.getUserName()},
        {"training_name", (inTraining ? inTraining : format).getUserName()},
        {"scaling", kScalings[llvm::to_underlying(traits.scaling)]},
        {"gradient", kGradients[llvm::to_underlying(traits.gradient)]},
        {"is_integer", isa<IntFormatAttr>(format)},
        {"code_width", traits.codeWidth},
        {"group_size", traits.groupSize},
        {"num_digits", digits.radices.size()},
        {"index_width", digits.indexWidth}};
    if (auto table = dyn_cast<TableFormatAttr>(format))
      description["values"] = json::Array(table.getValues());
    if (auto hgq = dyn_cast<HGQFormatAttr>(format))
      description["hgq"] =
          json::Array{hgq.getSignBits(), hgq.getIntegerBits(),
                      hgq.getFractionBits(), stringifyRounding(hgq.getRound()),
                      stringifyOverflow(hgq.getOverflow())};
    printJson(std::move(description), print, printData);
  });
}

QdqError *qdqMaseQuantizerDescribe(const char *name, const char *parameters,
                                   size_t rank, QdqStringCallback print,
                                   void *printData) {
  return catchError([&] {
    Reporter reporter;
    reporter.session.getContext()->loadDialect<QDQDialect>();
    std::optional<json::Value> parsed =
        llvm::expectedToOptional(json::parse(parameters));
    json::Object *params = parsed ? parsed->getAsObject() : nullptr;
    if (!params)
      qdqrt::fail(
          "a quantizer's parameters must be finite numbers, flags or lists");
    FailureOr<Scheme> scheme = getMaseScheme(name, *params, reporter.getLoc());
    reporter.check(scheme);
    if (!params->empty())
      qdqrt::fail("the quantizer '", name, "' has no parameter '",
                  params->begin()->first.str(), "'");
    auto block =
        scheme->getBlock(SmallVector<int64_t>(rank, ShapedType::kDynamic), {});
    printJson(json::Object{{"format", scheme->format.getUserName()},
                           {"block", json::Array(block.value_or(
                                         SmallVector<int64_t>()))}},
              print, printData);
  });
}

static FloatType getRealType(Reporter &reporter, QdqDType dtype) {
  Type type = getElementType(reporter.session.getContext(),
                             static_cast<qdqrt::DType>(dtype));
  if (!type.isF32() && !isHalf(type))
    qdqrt::fail("a kernel takes f32, bf16 or f16");
  return cast<FloatType>(type);
}

static OwningOpRef<ModuleOp>
buildKernel(Reporter &reporter, const QdqKernelOptions &options, int device) {
  auto kind = static_cast<TrainingKernelKind>(options.kind);
  TrainingKernelSpec spec{
      kind, needsFormat(kind) ? getFormat(reporter, options.format) : nullptr,
      getRealType(reporter, options.dtype),
      llvm::to_vector(ArrayRef(options.block, options.rank)),
      options.symmetric};
  spec.isForGPU = device != QdqHost;
  if (const QdqFusedOptions &fused = options.fused;
      options.kind >= QdqKernelFused)
    spec.fused = {static_cast<ParamSource>(fused.source),
                  getRealType(reporter, fused.resultDType),
                  fused.length == 0 ? ShapedType::kDynamic : fused.length,
                  fused.rotation,
                  fused.hasMask,
                  fused.momentum,
                  fused.skipsOverflow};
  OwningOpRef<ModuleOp> module = buildTrainingKernel(spec, reporter.getLoc());
  reporter.check(success(static_cast<bool>(module)));
  if (device != QdqHost)
    reporter.check(prepare(*module, {qdqrt::nameDevice(device), ""}));
  return module;
}

QdqError *qdqKernelCreateOnDevice(const QdqKernelOptions *options, int device,
                                  const QdqCudaHooks *hooks,
                                  QdqKernel **kernel) {
  return catchError([&] {
    Reporter reporter;
    std::unique_ptr<qdqrt::Model> model = loadKernel(
        buildKernel(reporter, *options, device), qdqrt::unwrap(hooks));
    reporter.check(success(model != nullptr));
    *kernel = new QdqKernel{std::move(model), options->rank};
  });
}

QdqError *qdqKernelCompile(const QdqKernelOptions *options, int device,
                           QdqArtifact **artifact) {
  return catchError([&] {
    Reporter reporter;
    Program program{buildKernel(reporter, *options, device), {}};
    std::optional<int> arch = getDefaultArch(*program.module);
    FailureOr<qdqrt::Artifact> result =
        compile(std::move(program), {{}, nullptr, arch});
    reporter.check(result);
    *artifact = new QdqArtifact{std::move(*result)};
  });
}

QdqError *qdqKernelRun(const QdqKernel *kernel, const int64_t *shape,
                       void *const *data, size_t numTensors,
                       const QdqRunOptions *options) {
  return catchError([&] {
    kernel->model->runInto({shape, shape + kernel->rank},
                           {data, data + numTensors}, qdqrt::unwrap(options));
  });
}

QdqError *qdqKernelRunTensors(const QdqKernel *kernel, const QdqTensor *tensors,
                              size_t numTensors, const QdqRunOptions *options) {
  return catchError([&] {
    std::vector<qdqrt::Tensor> borrowed;
    for (const QdqTensor &each : ArrayRef(tensors, numTensors))
      borrowed.push_back(
          qdqrt::Tensor::borrow({static_cast<qdqrt::DType>(each.dtype),
                                 {each.shape, each.shape + each.rank}},
                                each.data));
    kernel->model->runInto(borrowed, qdqrt::unwrap(options));
  });
}

void qdqKernelDestroy(QdqKernel *kernel) { delete kernel; }
