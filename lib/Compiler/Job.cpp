//===- Job.cpp - From a float model to an artifact ------------------------===//

#include "qdq/Compiler/Job.h"
#include "qdq/Calibration/Calibrator.h"
#include "qdq/Calibration/ChooseSchemes.h"
#include "qdq/Calibration/Quality.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Dialect/QDQ/Transforms/Passes.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Recipe/Recipe.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

/// Quality is measured on at most so many batches, evenly spread.
static constexpr size_t kMostMeasuredBatches = 16;

Job::Job(Program program)
    : preview(std::move(program)),
      batches(std::make_unique<Batches>(preview.module->getContext())) {}
Job::Job(Job &&) noexcept = default;
Job::~Job() = default;

FailureOr<Job> Job::create(Program program, std::optional<std::string> recipe) {
  Job job(std::move(program));
  if (!recipe)
    return job;
  FailureOr<Recipe> loaded =
      loadRecipe(job.preview.module->getContext(), *recipe);
  if (failed(loaded) || failed(prepareForInsertion(*job.preview.module)))
    return failure();
  job.recipe = std::make_unique<Recipe>(std::move(*loaded));
  job.source = job.preview.module->clone();
  if (failed(insertQuantizers(*job.preview.module, *job.recipe,
                              /*isPreview=*/true)))
    return failure();
  return job;
}

bool Job::usesData() const {
  return recipe || Calibrator::isNeeded(*preview.module);
}

bool Job::wantsSyntheticData() const {
  WalkResult search = preview.module.get().walk([](Operation *op) {
    return op->hasAttr(kFoldedAttrName) ? WalkResult::interrupt()
                                        : WalkResult::advance();
  });
  return recipe && search.wasInterrupted();
}

LogicalResult Job::addBatch(const qdqrt::TensorMap &batch, const Twine &name) {
  return batches->add(batch, name);
}

LogicalResult Job::addFiles(StringRef path) { return batches->addFiles(path); }

template <typename Element, typename Convert>
static qdqrt::Tensor convertElements(const qdqrt::Tensor &tensor,
                                     Convert convert) {
  auto result = qdqrt::Tensor::allocate({qdqrt::DType::F32, tensor.type.shape});
  const auto *next = reinterpret_cast<const Element *>(tensor.bytes.data());
  for (float &value : Floats(result).values)
    value = convert(*next++);
  return result;
}

/// Nothing for a tensor that holds no floats.
static std::optional<qdqrt::Tensor> toFloat32(const qdqrt::Tensor &tensor) {
  auto cast = [](auto x) { return static_cast<float>(x); };
  switch (tensor.type.dtype) {
  case qdqrt::DType::F32:
    return tensor;
  case qdqrt::DType::F64:
    return convertElements<double>(tensor, cast);
  case qdqrt::DType::F16:
    return convertElements<_Float16>(tensor, cast);
  case qdqrt::DType::BF16:
    return convertElements<uint16_t>(tensor, [](uint32_t bits) {
      return llvm::bit_cast<float>(bits << 16);
    });
  default:
    return std::nullopt;
  }
}

/// Runs the artifact beside `reference`, on the CPU.
static FailureOr<Quality> measure(const qdqrt::Artifact &artifact,
                                  Probe &reference, const Batches &batches,
                                  ArrayRef<unsigned> logits, Location loc,
                                  const qdqrt::RunOptions &options) {
  std::unique_ptr<qdqrt::Model> model;
  if (artifact.getSignature().cuda.devices.empty()) {
    (void)callRuntime(loc, [&] {
      model = std::make_unique<qdqrt::Model>(artifact, options);
    });
  } else if (FailureOr<Program> program =
                 readProgram(loc.getContext(), artifact);
             succeeded(program)) {
    FailureOr<Executable> code = Executable::create(std::move(program->module));
    model = succeeded(code) ? code->load(program->weights, options) : nullptr;
  }
  if (!model)
    return failure();

  Quality quality;
  auto compare = [&](const qdqrt::TensorMap &batch, const Twine &name) {
    auto expected = reference.run(batch, "calibration " + name, options);
    if (failed(expected))
      return failure();
    return callRuntime(
        loc,
        [&] {
          std::vector<qdqrt::Tensor> actual =
              runEachFunction(*model, batch, options);
          for (auto [number, own, exact] : llvm::enumerate(actual, *expected))
            if (auto x = toFloat32(own), y = toFloat32(exact); x && y)
              quality.add(Floats(*x), Floats(*y).values,
                          llvm::is_contained(logits, number));
        },
        "calibration " + name + ": ");
  };
  size_t count = std::min(batches.size(), kMostMeasuredBatches);
  for (size_t each : llvm::seq(count))
    if (failed(batches.read(each * batches.size() / count, compare)))
      return failure();
  return quality;
}

FailureOr<qdqrt::Artifact> Job::finish(const CompileOptions &options) {
  Program program = std::move(preview);
  std::unique_ptr<Probe> reference;
  SmallVector<unsigned> logits;
  if (recipe) {
    program.module = std::move(source);
    logits = findLogits(*program.module);
    if (!batches->empty())
      reference = chooseSchemes(*program.module, *recipe, program.weights,
                                *batches, isSynthetic, options.run);
    if ((!batches->empty() && !reference) ||
        failed(insertQuantizers(*program.module, *recipe)))
      return failure();
  }
  ModuleOp module = *program.module;
  Location loc = UnknownLoc::get(module.getContext());
  auto stated = cast_if_present<StringAttr>(
      module->removeDiscardableAttr(kRecipeAttrName));
  if (failed(Calibrator(program).finish(*batches, options.run)))
    return failure();
  bool quantizesCache = recipe && recipe->quantizesCache;
  PassManager pm(module.getContext());
  pm.addPass(createQuantizeStatePass());
  if (quantizesCache && failed(pm.run(module)))
    return failure();
  FailureOr<qdqrt::Artifact> artifact = compile(std::move(program), options);
  if (failed(artifact) || !recipe)
    return artifact;

  json::Object measured{{"logits", json::Array(logits)}};
  if (reference && !isSynthetic) {
    FailureOr<Quality> quality =
        measure(*artifact, *reference, *batches, logits, loc, options.run);
    if (failed(quality))
      return failure();
    quality->describe(measured);
  }
  artifact->addFile(
      kQualityFile,
      llvm::formatv("{0:1}\n", json::Value(std::move(measured))).str());
  if (stated)
    artifact->addFile(kRecipeFile,
                      (quantizesCache ? "kv_cache = \"int8\"\n" : "") +
                          stated.str());
  return artifact;
}

FailureOr<std::string> Job::planTraining(const qdqrt::RunOptions &options,
                                         TakeFloats take) {
  Program program = std::move(preview);
  if (!recipe || batches->empty())
    return emitError(UnknownLoc::get(program.module->getContext()))
           << "a start for training needs a recipe and calibration data";
  program.module = std::move(source);
  std::string plan;
  llvm::raw_string_ostream stream(plan);
  InsertFakeQuantPassOptions insertion;
  insertion.printPlan = insertion.warmStart = true;
  PassManager pm(program.module->getContext());
  pm.addPass(createInsertFakeQuantPass(*recipe, insertion, stream));
  pm.addPass(createWidenQuantizedPass());
  if (!chooseSchemes(*program.module, *recipe, program.weights, *batches,
                     isSynthetic, options) ||
      failed(pm.run(*program.module)) ||
      failed(Calibrator(program).finish(*batches, options)) ||
      failed(readWarmStart(program, *batches, options, take)))
    return failure();
  return plan;
}
