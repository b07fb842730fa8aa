//===- Training.cpp - Quantization-aware training from C ------------------===//

#include "qdq-c/Training.h"
#include "Reporter.h"
#include "Wrap.h"
#include "qdq/Compiler/Compiler.h"
#include "qdq/Compiler/TrainingKernel.h"
#include "qdq/Import/Importer.h"
#include "qdq/Utils/FloatTypes.h"
#include "qdq/Utils/RuntimeTypes.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::catchError;

static_assert(QdqKernelObserve ==
              static_cast<int>(TrainingKernelKind::Observe));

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

QdqError *qdqKernelCreate(const QdqKernelOptions *options, QdqKernel **kernel) {
  return catchError([&] {
    Reporter reporter;
    Type type = getElementType(reporter.session.getContext(),
                               static_cast<qdqrt::DType>(options->dtype));
    ArrayRef block(options->block, options->rank);
    if (!type.isF32() && !isHalf(type))
      qdqrt::fail("a kernel takes f32, bf16 or f16");
    if (!llvm::all_of(block, [](int64_t length) {
          return length == 1 || length == kWholeAxis;
        }))
      qdqrt::fail("a kernel's block has the length 1 or -1 along each axis");
    bool hasFormat = options->kind != QdqKernelMaskGradient &&
                     options->kind != QdqKernelFindRange;
    TrainingKernelSpec spec{
        static_cast<TrainingKernelKind>(options->kind),
        hasFormat ? getFormat(reporter, options->format) : nullptr,
        cast<FloatType>(type), llvm::to_vector(block), options->symmetric};
    std::unique_ptr<qdqrt::Model> model =
        loadKernel(buildTrainingKernel(spec, reporter.getLoc()));
    reporter.check(success(model != nullptr));
    *kernel = new QdqKernel{std::move(model), options->rank};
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

void qdqKernelDestroy(QdqKernel *kernel) { delete kernel; }
