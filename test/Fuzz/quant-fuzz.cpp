//===- quant-fuzz.cpp - libFuzzer on QDQ's readers ------------------------===//

#include "JsonMutator.h"
#include "qdq/Compiler/Session.h"
#include "qdq/Import/Importer.h"
#include "qdq/Import/StoredTensor.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Recipe/Recipe.h"
#include "qdq/Runtime/Artifact.h"
#include "qdq/Runtime/JsonLimits.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/xxhash.h"

#include <nlohmann/json.hpp>

using namespace mlir;
using namespace mlir::qdq;

static void require(bool holds, const char *promise) {
  if (!holds)
    llvm::report_fatal_error(promise);
}

// Each of these returns whether its reader took the text.

static LogicalResult fuzzProgram(StringRef text, Location loc) {
  static std::array<char, 4096> record;
  ExportedProgram program{text.str(), {}};
  (void)importForChecking(program, loc);

  // The weights' layouts come from the graph, which holds them too.
  JsonDocument document(text, "the program", loc);
  JsonView module = document.getRoot()["graph_module"];
  Allowance allowance(0, 1 << 16);
  for (const JsonView &input : module["signature"]["input_specs"].getItems()) {
    auto [kind, spec] = input.getCase();
    if (std::optional<JsonView> name = spec.find((kind + "_name").str())) {
      JsonView meta =
          module["graph"]["tensor_values"][spec["arg"]["name"].getString()];
      program.tensors[name->getString().str()] = readStoredTensor(
          "", meta, qdqrt::Bytes::borrow(record.data(), record.size()),
          allowance);
    }
  }
  return importPrograms(program, loc);
}

static LogicalResult fuzzRecipe(StringRef text, Location loc) {
  MLIRContext *context = loc.getContext();
  bool isTaken = false;
  for (const FailureOr<Recipe> &recipe :
       {readTomlRecipe(context, text, "a.toml"),
        readSparseMLRecipe(context, text, "a.yaml"),
        readSparseMLRecipe(context, text, "a.md")}) {
    if (failed(recipe))
      continue;
    isTaken = true;
    LayerSchemes schemes =
        recipe->getSchemes(LayerKind::Linear, "layers.0.fc", "Linear");
    if (schemes.weights.format)
      (void)schemes.weights.getBlock({8, 300}, {1, kWholeAxis});
    for (const OperatorRule &rule : recipe->operatorRules)
      (void)rule.matches("linear", "fc_1");
  }
  return success(isTaken);
}

static LogicalResult fuzzManifest(StringRef text, Location) {
  // A wrong checksum would end every run early.
  qdqrt::checkJsonLimits(text, "it", qdqrt::kHeaderLimits);
  std::string signedText = text.str();
  auto manifest = nlohmann::json::parse(signedText, nullptr, false);
  if (manifest.is_object()) {
    manifest.erase("checksum");
    manifest["checksum"] =
        "xxh3:" + llvm::utohexstr(llvm::xxh3_64bits(manifest.dump()), true);
    signedText = manifest.dump();
  }
  qdqrt::Artifact artifact = qdqrt::Artifact::parse(
      {{qdqrt::kManifestFile, qdqrt::Bytes::copy(signedText)},
       {"empty", qdqrt::Bytes::copy("")}},
      "a.qdq");
  qdqrt::Artifact again =
      qdqrt::Artifact::create(artifact.getSignature(), {{"a", qdqrt::Bytes()}});
  qdqrt::Artifact::parse(again.getFiles(), "b.qdq");
  return success();
}

static LogicalResult fuzzTensors(StringRef text, Location) {
  // Any other text is taken for the whole file.
  std::string file = text.str();
  if (uint64_t size = text.size(); text.starts_with("{"))
    file = std::string(reinterpret_cast<char *>(&size), sizeof size) + file +
           std::string(256, 'x');
  qdqrt::Bytes written = qdqrt::serializeSafetensors(
      qdqrt::parseSafetensors(qdqrt::Bytes::copy(file), "a"));
  require(qdqrt::serializeSafetensors(qdqrt::parseSafetensors(written, "b"))
                  .view() == written.view(),
          "a tensor file reads as it was written");
  return success();
}

static LogicalResult fuzzAttribute(StringRef text, Location loc) {
  MLIRContext *context = loc.getContext();
  Attribute attr = parseAttribute(("#qdq." + text).str(), context);
  FormatAttr named = lookupFormat(text, loc);
  for (Attribute each : {attr, Attribute(named)}) {
    if (!each)
      continue;
    std::string printed;
    llvm::raw_string_ostream(printed) << each;
    require(parseAttribute(printed, context) == each,
            "an attribute reads as it was printed");
    if (auto format = dyn_cast<FormatAttr>(each))
      (void)format.getTraits();
  }
  return success(attr || named);
}

namespace {
struct Target {
  StringLiteral name;
  LogicalResult (*run)(StringRef, Location);
  bool readsJson;
};
} // namespace

static constexpr Target kTargets[] = {{"program", fuzzProgram, true},
                                      {"recipe", fuzzRecipe, false},
                                      {"manifest", fuzzManifest, true},
                                      {"tensors", fuzzTensors, true},
                                      {"attribute", fuzzAttribute, false}};
static const Target *target;

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

extern "C" int LLVMFuzzerInitialize(const int *argc, char ***argv) {
  for (const Target &each : kTargets)
    if (*argc > 1 && ("--" + each.name).str() == (*argv)[1])
      target = &each;
  require(target, "the first option names the reader, as --recipe does");
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  if (target->readsJson && seed % 16 != 0)
    if (std::optional<std::string> text =
            mutateJson({reinterpret_cast<char *>(data), size}, seed);
        text && text->size() <= maxSize)
      return text->copy(reinterpret_cast<char *>(data), maxSize);
  return LLVMFuzzerMutate(data, size, maxSize);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static bool hasError;
  static std::optional<Session> session;
  // A context never frees an attribute.
  if (static int numRuns = 0; numRuns++ % 1000 == 0) {
    session.emplace([](DiagnosticSeverity severity, StringRef) {
      hasError |= severity == DiagnosticSeverity::Error;
    });
    session->getContext()->loadDialect<QDQDialect>();
  }
  hasError = false;
  try {
    LogicalResult result =
        target->run({reinterpret_cast<const char *>(data), size},
                    UnknownLoc::get(session->getContext()));
    require(succeeded(result) || hasError, "a refusal has a message");
  } catch (const qdqrt::Error &) {
    return 0;
  }
  return 0;
}
// NOLINTEND(readability-identifier-naming)
