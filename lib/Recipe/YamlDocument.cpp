//===- YamlDocument.cpp - YAML with variables, as in SparseML -------------===//

#include "YamlDocument.h"
#include "Arithmetic.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/SaveAndRestore.h"

#include <yaml-cpp/eventhandler.h>

using namespace mlir;
using namespace mlir::qdq;

/// How many variables may lie between a value and its numbers.
static constexpr int kMaxYamlDepth = 50;

/// YAML lets a line end in CR alone, but yaml-cpp does not.
static std::string endLinesWithLF(StringRef text) {
  std::string result = text.str();
  for (auto [index, character] : llvm::enumerate(result))
    if (character == '\r' &&
        !text.substr(index + 1).ltrim('\0').starts_with('\n'))
      character = '\n';
  return result;
}

/// What stands between the first two `---` lines, at the same line numbers.
static std::optional<std::string> getFrontMatter(StringRef text) {
  text.consume_front("\xEF\xBB\xBF");
  std::string matter;
  bool isInside = false;
  for (StringRef line : llvm::split(text, '\n')) {
    bool isFence = line.rtrim() == "---";
    if (isFence && isInside)
      return matter;
    matter += (isInside ? line.str() : "") + '\n';
    isInside |= isFence;
  }
  return std::nullopt;
}

namespace {
struct EventSink : YAML::EventHandler {
  using Mark = const YAML::Mark &;
  using Text = const std::string &;
  using Style = YAML::EmitterStyle::value;
  void OnDocumentStart(Mark) override {}
  void OnDocumentEnd() override {}
  void OnNull(Mark, YAML::anchor_t) override {}
  void OnAlias(Mark, YAML::anchor_t) override {}
  void OnScalar(Mark, Text, YAML::anchor_t, Text) override {}
  void OnSequenceStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(Mark, Text, YAML::anchor_t, Style) override {}
  void OnMapEnd() override {}
};
} // namespace

/// At a stray comma, yaml-cpp finds empty documents without end.
static void requireFewDocuments(const std::string &yaml) {
  constexpr int kMaxDocuments = 100;
  std::istringstream stream(yaml);
  YAML::Parser parser(stream);
  EventSink handler;
  for (int count = 0; parser.HandleNextDocument(handler); ++count)
    if (count > kMaxDocuments)
      throw YAML::ParserException(YAML::Mark::null_mark(),
                                  "it has a stray comma, or many documents");
}

YamlDocument::YamlDocument(MLIRContext *context, StringRef text, StringRef path)
    : context(context), path(path) {
  std::optional<std::string> yaml = endLinesWithLF(text);
  if (path.ends_with_insensitive(".md"))
    yaml = getFrontMatter(*yaml);
  if (!yaml) {
    fail(root, "the file has no UTF-8 front matter between '---' lines");
    return;
  }
  try {
    requireFewDocuments(*yaml);
    for (const YAML::Node &document : YAML::LoadAll(*yaml)) {
      if (document.IsNull())
        continue;
      if (!root.IsNull())
        fail(document, "a recipe is one YAML document, but here is a second");
      root.reset(document);
    }
  } catch (const YAML::Exception &error) {
    InFlightDiagnostic report = emitError(locate(error.mark))
                                << "the recipe is not valid YAML: "
                                << error.msg;
    // An editor shows neither.
    if (text.contains("\n\t") || text.contains("\xC2\xA0"))
      report << "; it has a tab or a no-break space where spaces may belong";
    failed = true;
  }
}

Location YamlDocument::locate(const YAML::Mark &mark) const {
  return FileLineColLoc::get(context, path, std::max(mark.line, 0) + 1,
                             std::max(mark.column, 0) + 1);
}

void YamlDocument::fail(const YAML::Node &node, const Twine &message) {
  if (!std::exchange(failed, true))
    emitError(locate(node.Mark()), message);
}

void YamlDocument::addVariables(const YAML::Node &mapping) {
  for (const YamlEntry &entry : readEntries(mapping, "the recipe"))
    variables[entry.getName()].reset(entry.value);
}

std::vector<YamlEntry> YamlDocument::readEntries(const YAML::Node &node,
                                                 StringRef what) {
  std::vector<YamlEntry> entries;
  if (!node.IsMap()) {
    // A tag with nothing after it makes an empty scalar.
    if (node.IsSequence() || !node.Scalar().empty())
      fail(node, what + " must be a mapping");
    return entries;
  }
  llvm::StringSet<> names;
  for (const auto &pair : node) {
    entries.push_back({pair.first, pair.second});
    if (!names.insert(entries.back().getName()).second)
      fail(pair.first,
           "'" + entries.back().getName() + "' stands twice in " + what);
  }
  return entries;
}

static std::optional<StringRef> getExpression(const YAML::Node &node) {
  StringRef text = StringRef(node.Scalar()).trim();
  if (text.consume_front("eval(") && text.consume_back(")"))
    return text.trim();
  return std::nullopt;
}

YAML::Node YamlDocument::resolve(const YAML::Node &node) {
  std::optional<StringRef> name = getExpression(node);
  return name ? variables.lookup(*name) : node;
}

std::vector<YAML::Node> YamlDocument::readNames(const YamlEntry &entry) {
  YAML::Node list = resolve(entry.value);
  std::vector<YAML::Node> names;
  if (list.IsSequence())
    for (const YAML::Node &item : list)
      names.push_back(item);
  auto isName = [](const YAML::Node &item) { return !item.Scalar().empty(); };
  if (!entry.value.IsNull() &&
      (!list.IsSequence() || !llvm::all_of(names, isName)))
    fail(entry.key, "'" + entry.getName() + "' must be a list of names");
  return names;
}

llvm::Expected<double> YamlDocument::evaluateVariable(StringRef name) {
  if (auto known = values.find(name); known != values.end())
    return known->second;
  if (!variables.contains(name))
    return llvm::createStringError("there is no variable '" + name + "'");
  llvm::SaveAndRestore nested(depth, depth + 1);
  if (depth > kMaxYamlDepth)
    return llvm::createStringError(
        "'" + name + "' depends on itself, or on a chain of over " +
        Twine(kMaxYamlDepth) + " variables");
  llvm::Expected<double> value = evaluate(variables.lookup(name));
  if (value)
    values[name] = *value;
  return value;
}

llvm::Expected<double> YamlDocument::evaluate(const YAML::Node &node) {
  if (std::optional<StringRef> text = getExpression(node))
    return evaluateArithmetic(
        *text, [&](StringRef name) { return evaluateVariable(name); });
  double value = 0;
  if (YAML::convert<double>::decode(node, value) && std::isfinite(value))
    return value;
  return llvm::createStringError("'" + node.Scalar() + "' is no number");
}

double YamlDocument::readNumber(const YamlEntry &entry) {
  llvm::Expected<double> value = evaluate(entry.value);
  if (value)
    return *value;
  fail(entry.key, "cannot evaluate '" + entry.getName() +
                      "': " + llvm::toString(value.takeError()));
  return 0;
}

bool YamlDocument::readBool(const YamlEntry &entry) {
  YAML::Node node = resolve(entry.value);
  bool value = node.Scalar() == "1";
  if (!value && node.Scalar() != "0" &&
      !YAML::convert<bool>::decode(node, value))
    fail(entry.key, "'" + entry.getName() + "' must be true or false");
  return value;
}
