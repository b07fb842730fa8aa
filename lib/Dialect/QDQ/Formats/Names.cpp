//===- Names.cpp - Formats by the names that users write ------------------===//

#include "qdq/Dialect/QDQ/IR/QDQ.h"

#include "mlir/AsmParser/AsmParser.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;

static constexpr StringLiteral kAttributePrefix = "#qdq.";
/// The parser recurses once for each bracket.
static constexpr size_t kLongestName = 500;

/// Each short name, and the attribute that it stands for.
static constexpr std::pair<StringLiteral, StringLiteral> kShortNames[] = {
    {"fp8_e4m3", "float<e4m3>"}, {"fp8_e5m2", "float<e5m2>"},
    {"fp4_e2m1", "float<e2m1>"}, {"nf4", "table<nf4>"},
    {"fp4", "table<fp4>"},       {"mxfp4", "mx<e2m1>"},
    {"mxfp8", "mx<e4m3>"},       {"mxint8", "mx<int8>"},
    {"nvfp4", "nvfp4"},          {"binary", "binary"},
    {"ternary", "ternary"},      {"e8m0", "e8m0"}};

static FormatAttr parseFormat(StringRef text, Location loc) {
  MLIRContext *context = loc.getContext();
  if (text.size() > kLongestName) {
    emitError(loc) << "the name of a format may have " << kLongestName
                   << " characters";
    return nullptr;
  }
  // The parser's own place is one in `text`, and its first complaint the cause.
  std::string cause;
  Attribute parsed;
  {
    ScopedDiagnosticHandler keepCause(context, [&](Diagnostic &diagnostic) {
      cause = cause.empty() ? diagnostic.str() : cause;
      return success();
    });
    parsed = parseAttribute((kAttributePrefix + text.lower()).str(), context);
  }
  if (auto format = dyn_cast_if_present<FormatAttr>(parsed))
    return format;
  emitError(loc) << "bad format " << StringAttr::get(context, text) << ": "
                 << (cause.empty() ? "it is no number format" : cause);
  return nullptr;
}

FormatAttr qdq::lookupFormat(StringRef name, Location loc,
                             StringRef otherChoices) {
  StringRef rest = name;
  bool isUnsigned = rest.consume_front_insensitive("u");
  unsigned width = 0;
  if (rest.consume_front_insensitive("int") && !rest.getAsInteger(10, width))
    return IntFormatAttr::getChecked([&] { return emitError(loc); },
                                     loc.getContext(), width, isUnsigned);
  for (auto [shortName, attribute] : kShortNames)
    if (shortName.equals_insensitive(name))
      return parseFormat(attribute, loc);
  if (auto [keyword, parameters] = name.split('<'); !parameters.empty())
    return parseFormat((keyword.trim() + "<" + parameters.trim()).str(), loc);
  emitError(loc) << "unknown format " << StringAttr::get(loc.getContext(), name)
                 << "; the choices are int2 to int8, uint2 to uint8, "
                 << llvm::join(llvm::make_first_range(kShortNames), ", ")
                 << otherChoices
                 << ", and those with parameters, such as fixed<1, 0, 7>";
  return nullptr;
}

std::string qdq::nameFormat(Attribute format) {
  std::string printed;
  llvm::raw_string_ostream(printed) << format;
  StringRef text = printed;
  if (!text.consume_front(kAttributePrefix))
    return {};
  for (auto [shortName, attribute] : kShortNames)
    if (attribute == text)
      return shortName.str();
  return text.str();
}
