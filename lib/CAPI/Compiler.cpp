//===- Compiler.cpp - Quantizing exported programs from C -----------------===//

#include "qdq-c/Compiler.h"
#include "Reporter.h"
#include "Wrap.h"
#include "qdq-c/Dialect.h"
#include "qdq-c/Training.h"
#include "qdq/Compiler/Job.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Execution/Interrupt.h"
#include "qdq/Import/Importer.h"
#include "qdq/Recipe/Recipe.h"
#include "qdq/Report/Report.h"
#include "qdq/Runtime/Error.h"

#include "mlir/Bytecode/BytecodeWriter.h"
#include "mlir/CAPI/IR.h"
#include "mlir/Parser/Parser.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::catchError;

struct QdqCompiler : Reporter {
  using Reporter::Reporter;

  /// Does all that comes before calibration.
  void start(Program program, const QdqCompilerOptions &options);

  std::string callSpec;
  /// Null after the compiler has finished.
  std::unique_ptr<Job> job;
  size_t numBatches = 0;
};

void QdqCompiler::start(Program program, const QdqCompilerOptions &options) {
  ModuleOp module = *program.module;
  if (auto spec = module->getAttrOfType<StringAttr>(kCallSpecAttrName))
    callSpec = spec.str();
  check(prepare(module, {StringRef(options.device).str(),
                         StringRef(options.autocast).str()}));
  check(verifyHasWeights(program));
  std::optional<std::string> recipe;
  if (options.recipe)
    recipe = options.recipe;
  FailureOr<Job> created = Job::create(std::move(program), recipe);
  check(created);
  job = std::make_unique<Job>(std::move(*created));
}

bool qdqIsPreset(const char *recipe) {
  return llvm::is_contained(llvm::split(listPresets(), ", "),
                            StringRef(recipe).lower());
}

QdqError *qdqCheckRecipe(const char *recipe) {
  return catchError([&] {
    Reporter reader;
    reader.session.getContext()->loadDialect<QDQDialect>();
    reader.check(loadRecipe(reader.session.getContext(), recipe));
  });
}

QdqError *qdqCompilerCreate(const QdqExportedProgram *programs,
                            size_t numPrograms, const char *recipe,
                            QdqStringCallback warn, void *userData,
                            QdqCompiler **compiler) {
  QdqCompilerOptions options = {recipe, nullptr, nullptr};
  return qdqCompilerCreateWithOptions(programs, numPrograms, &options, warn,
                                      userData, compiler);
}

QdqError *qdqCompilerCreateWithOptions(const QdqExportedProgram *programs,
                                       size_t numPrograms,
                                       const QdqCompilerOptions *options,
                                       QdqStringCallback warn, void *userData,
                                       QdqCompiler **compiler) {
  return qdqCompilerCreateWithSteps(programs, numPrograms, nullptr, 0, options,
                                    warn, userData, compiler);
}

QdqError *qdqCompilerCreateWithSteps(const QdqExportedProgram *programs,
                                     size_t numPrograms,
                                     const QdqExportedProgram *steps,
                                     size_t numSteps,
                                     const QdqCompilerOptions *options,
                                     QdqStringCallback warn, void *userData,
                                     QdqCompiler **compiler) {
  return catchError([&] {
    auto self = std::make_unique<QdqCompiler>(warn, userData);
    Program program = self->import({programs, numPrograms});
    for (const QdqExportedProgram &step : ArrayRef(steps, numSteps))
      addGenerationStep(program, self->import(step));
    self->start(std::move(program), *options);
    *compiler = self.release();
  });
}

QdqError *qdqCompilerCreateFromModule(MlirModule module,
                                      const QdqTensor *weights,
                                      size_t numWeights,
                                      const QdqCompilerOptions *options,
                                      QdqStringCallback warn, void *userData,
                                      QdqCompiler **compiler) {
  return catchError([&] {
    auto self = std::make_unique<QdqCompiler>(warn, userData);
    // Bytecode carries it into the compiler's own context.
    std::string bytecode;
    llvm::raw_string_ostream stream(bytecode);
    if (failed(writeBytecodeToFile(unwrap(module), stream)))
      qdqrt::fail("the module cannot be written as bytecode");
    Program program = {
        parseSourceString<ModuleOp>(bytecode, self->session.getContext()),
        qdqrt::unwrap(weights, numWeights)};
    self->check(success(static_cast<bool>(program.module)));
    program.extractConstants();
    self->start(std::move(program), options ? *options : QdqCompilerOptions{});
    *compiler = self.release();
  });
}

const char *qdqCompilerGetCallSpec(const QdqCompiler *compiler) {
  return compiler->callSpec.c_str();
}

QdqError *qdqCompilerDescribeLayers(const QdqCompiler *compiler,
                                    QdqStringCallback print, void *userData) {
  return catchError([&] {
    if (!compiler->job)
      qdqrt::fail("the compiler has finished already");
    printJson(describeLayers(compiler->job->getPreview()), print, userData);
  });
}

bool qdqCompilerNeedsCalibration(const QdqCompiler *compiler) {
  return compiler->job && compiler->job->usesData();
}

bool qdqCompilerWantsSyntheticData(const QdqCompiler *compiler) {
  return compiler->job && compiler->job->wantsSyntheticData();
}

void qdqCompilerMarkSynthetic(QdqCompiler *compiler) {
  if (compiler->job)
    compiler->job->markSynthetic();
}

QdqError *qdqCompilerCalibrate(QdqCompiler *compiler, const QdqTensor *batch,
                               size_t numTensors, const QdqRunOptions *) {
  return catchError([&] {
    if (!qdqCompilerNeedsCalibration(compiler))
      qdqrt::fail("there is nothing to calibrate");
    compiler->check(
        compiler->job->addBatch(qdqrt::unwrap(batch, numTensors),
                                "batch " + Twine(compiler->numBatches++)));
  });
}

static std::unique_ptr<Job> takeJob(QdqCompiler *compiler) {
  if (!compiler->job)
    qdqrt::fail("the compiler has finished already");
  return std::move(compiler->job);
}

QdqError *qdqCompilerPlanTraining(QdqCompiler *compiler,
                                  const QdqRunOptions *options,
                                  QdqStringCallback print, void *printData,
                                  QdqTensorCallback take, void *takeData) {
  return catchError([&] {
    FailureOr<std::string> plan = takeJob(compiler)->planTraining(
        qdqrt::unwrap(options), [&](StringRef name, Floats values) {
          std::string text = name.str();
          QdqTensor tensor = {text.c_str(), QdqDTypeF32, values.shape.size(),
                              values.shape.data(), values.values.data()};
          take(&tensor, takeData);
        });
    compiler->check(plan);
    print(plan->data(), plan->size(), printData);
  });
}

static QdqError *finish(QdqCompiler *compiler, const QdqRunOptions *options,
                        bool mayDefer, QdqArtifact **artifact) {
  return catchError([&] {
    std::unique_ptr<Job> job = takeJob(compiler);
    CompileOptions settings{qdqrt::unwrap(options), nullptr,
                            getDefaultArch(*job->getPreview().module)};
    settings.defersOtherCpus = mayDefer && !settings.cudaArch;
    FailureOr<qdqrt::Artifact> result = job->finish(settings);
    compiler->check(result);
    *artifact = new QdqArtifact{std::move(*result), settings.defersOtherCpus};
  });
}

QdqError *qdqCompilerFinish(QdqCompiler *compiler, const QdqRunOptions *options,
                            QdqArtifact **artifact) {
  return finish(compiler, options, /*mayDefer=*/false, artifact);
}

QdqError *qdqCompilerFinishForHost(QdqCompiler *compiler,
                                   const QdqRunOptions *options,
                                   QdqArtifact **artifact) {
  return finish(compiler, options, /*mayDefer=*/true, artifact);
}

QdqError *qdqArtifactComplete(const QdqArtifact *artifact,
                              QdqArtifact **whole) {
  return catchError([&] {
    qdqrt::Artifact copy = artifact->artifact;
    if (artifact->isPartial) {
      Reporter reporter;
      reporter.check(addOtherCpus(reporter.session.getContext(), copy));
    }
    *whole = new QdqArtifact{std::move(copy)};
  });
}

void qdqCompilerDestroy(QdqCompiler *compiler) { delete compiler; }

void qdqSetInterruptCheck(bool (*isInterrupted)()) {
  setInterruptCheck(isInterrupted);
}

void qdqSetProgressReport(void (*report)(int64_t done, int64_t total)) {
  setProgressReport(report);
}

QdqError *qdqCheck(const QdqExportedProgram *program, const char *autocast,
                   QdqStringCallback report, void *userData) {
  return catchError([&] {
    Reporter checker;
    FailureOr<OwningOpRef<ModuleOp>> module = importForChecking(
        {program->json, {}, program->hasExactRanges}, checker.getLoc());
    checker.check(module);
    if (failed(check(**module, autocast)))
      for (const std::string &fault : checker.errors)
        report(fault.data(), fault.size(), userData);
  });
}

QdqError *qdqArtifactMove(const QdqArtifact *artifact, const char *device,
                          const QdqRunOptions *options, QdqArtifact **moved) {
  return catchError([&] {
    Reporter mover;
    FailureOr<qdqrt::Artifact> result =
        moveArtifact(mover.session.getContext(), artifact->artifact, device,
                     qdqrt::unwrap(options));
    mover.check(result);
    *moved = new QdqArtifact{std::move(*result)};
  });
}

QdqError *qdqArtifactDescribeStorage(const QdqArtifact *artifact,
                                     QdqStringCallback print, void *userData) {
  return catchError([&] {
    Reporter reader;
    FailureOr<Program> program =
        readProgram(reader.session.getContext(), artifact->artifact);
    reader.check(program);
    printJson(describeStorage(*program->module), print, userData);
  });
}

QdqError *qdqArtifactPrintIR(const QdqArtifact *artifact,
                             QdqStringCallback print, void *userData) {
  return catchError([&] {
    Reporter reader;
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(
        std::string(artifact->artifact.getFile(qdqrt::kBytecodeFile).view()),
        reader.session.getContext());
    reader.check(success(static_cast<bool>(module)));
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream);
    print(text.data(), text.size(), userData);
  });
}
