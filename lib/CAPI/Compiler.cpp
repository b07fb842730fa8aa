//===- Compiler.cpp - Quantizing exported programs from C -----------------===//

#include "qdq-c/Compiler.h"
#include "Reporter.h"
#include "Wrap.h"
#include "qdq-c/Dialect.h"
#include "qdq/Compiler/Calibrator.h"
#include "qdq/Compiler/Compiler.h"
#include "qdq/Compiler/Interrupt.h"
#include "qdq/Compiler/Report.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Import/Importer.h"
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
  void start(const QdqCompilerOptions &options);

  Program program;
  std::string callSpec;
  /// Null if the recipe needs none, and after the compiler has finished.
  std::unique_ptr<Calibrator> calibrator;
  size_t numBatches = 0;
};

void QdqCompiler::start(const QdqCompilerOptions &options) {
  ModuleOp module = *program.module;
  if (auto spec = module->getAttrOfType<StringAttr>(kCallSpecAttrName))
    callSpec = spec.str();
  check(prepare(module, {StringRef(options.device).str(),
                         StringRef(options.autocast).str()}));
  check(verifyHasWeights(program));
  if (options.recipe)
    check(insertQuantizers(module, options.recipe));
  if (Calibrator::isNeeded(module))
    calibrator = std::make_unique<Calibrator>(program);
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
    self->program = self->import({programs, numPrograms});
    for (const QdqExportedProgram &step : ArrayRef(steps, numSteps))
      addEntry(self->program, self->import(step), "step");
    self->start(*options);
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
    self->program = {
        parseSourceString<ModuleOp>(bytecode, self->session.getContext()),
        qdqrt::unwrap(weights, numWeights)};
    self->check(success(static_cast<bool>(self->program.module)));
    self->program.extractConstants();
    self->start(options ? *options : QdqCompilerOptions{});
    *compiler = self.release();
  });
}

const char *qdqCompilerGetCallSpec(const QdqCompiler *compiler) {
  return compiler->callSpec.c_str();
}

QdqError *qdqCompilerDescribeLayers(const QdqCompiler *compiler,
                                    QdqStringCallback print, void *userData) {
  return catchError([&] {
    if (!compiler->program.module)
      qdqrt::fail("the compiler has finished already");
    printJson(describeLayers(compiler->program), print, userData);
  });
}

bool qdqCompilerNeedsCalibration(const QdqCompiler *compiler) {
  return compiler->calibrator != nullptr;
}

QdqError *qdqCompilerCalibrate(QdqCompiler *compiler, const QdqTensor *batch,
                               size_t numTensors,
                               const QdqRunOptions *options) {
  return catchError([&] {
    if (!compiler->calibrator)
      qdqrt::fail("there is nothing to calibrate");
    compiler->check(compiler->calibrator->observe(
        qdqrt::unwrap(batch, numTensors),
        "batch " + Twine(compiler->numBatches++), qdqrt::unwrap(options)));
  });
}

QdqError *qdqCompilerFinish(QdqCompiler *compiler, const QdqRunOptions *options,
                            QdqArtifact **artifact) {
  return catchError([&] {
    if (!compiler->program.module)
      qdqrt::fail("the compiler has finished already");
    if (std::unique_ptr<Calibrator> calibrator =
            std::move(compiler->calibrator))
      compiler->check(calibrator->finish(qdqrt::unwrap(options)));
    std::optional<int> arch = getDefaultArch(*compiler->program.module);
    FailureOr<qdqrt::Artifact> result =
        compile(std::move(compiler->program),
                {qdqrt::unwrap(options), std::nullopt, arch});
    compiler->check(result);
    *artifact = new QdqArtifact{std::move(*result)};
  });
}

void qdqCompilerDestroy(QdqCompiler *compiler) { delete compiler; }

void qdqSetInterruptCheck(bool (*isInterrupted)()) {
  setInterruptCheck(isInterrupted);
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
