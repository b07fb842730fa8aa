//===- Report.cpp - Comparing a compiled model with its source ------------===//

#include "qdq-c/Report.h"
#include "Reporter.h"
#include "qdq/Compiler/Compiler.h"
#include "qdq/Dialect/QDQ/IR/QDQ.h"
#include "qdq/Report/Report.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::catchError;

struct QdqComparison : Reporter {
  std::unique_ptr<Comparison> comparison;
  std::string callSpec;
  size_t numBatches = 0;
};

QdqError *qdqComparisonCreate(const QdqExportedProgram *programs,
                              size_t numPrograms, const char *autocast,
                              const QdqArtifact *artifact,
                              const QdqRunOptions *options,
                              QdqComparison **comparison) {
  return catchError([&] {
    auto self = std::make_unique<QdqComparison>();
    Program reference = self->import({programs, numPrograms});
    if (auto spec =
            (*reference.module)->getAttrOfType<StringAttr>(kCallSpecAttrName))
      self->callSpec = spec.str();
    self->check(prepare(*reference.module, {"cpu", StringRef(autocast).str()}));
    self->check(verifyHasWeights(reference));
    FailureOr<Program> quantized =
        readProgram(self->session.getContext(), artifact->artifact);
    self->check(quantized);
    FailureOr<Comparison> created = Comparison::create(
        std::move(reference), std::move(*quantized), qdqrt::unwrap(options));
    self->check(created);
    self->comparison = std::make_unique<Comparison>(std::move(*created));
    *comparison = self.release();
  });
}

const char *qdqComparisonGetCallSpec(const QdqComparison *comparison) {
  return comparison->callSpec.c_str();
}

QdqError *qdqComparisonAdd(QdqComparison *comparison, const QdqTensor *batch,
                           size_t numTensors, bool findsEffects,
                           const QdqRunOptions *options) {
  return catchError([&] {
    comparison->check(
        comparison->comparison->add(qdqrt::unwrap(batch, numTensors),
                                    "batch " + Twine(comparison->numBatches++),
                                    findsEffects, qdqrt::unwrap(options)));
  });
}

QdqError *qdqComparisonPrint(const QdqComparison *comparison,
                             QdqStringCallback print, void *userData) {
  return catchError(
      [&] { printJson(comparison->comparison->describe(), print, userData); });
}

void qdqComparisonDestroy(QdqComparison *comparison) { delete comparison; }
