//===- Arithmetic.cpp - The expressions in a recipe -----------------------===//

#include "Arithmetic.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

#include <charconv>
#include <cmath>

using namespace mlir;
using namespace mlir::qdq;

static constexpr int kMaxDepth = 100;

namespace {
/// Only the first fault counts; it uses up the text, so that parsing ends.
class Parser {
public:
  Parser(StringRef text, VariableFn lookup) : rest(text), lookup(lookup) {}

  llvm::Expected<double> evaluate() {
    double value = parseSum();
    if (!rest.trim().empty())
      failAtToken();
    if (!std::isfinite(value))
      fail("its value is not finite");
    if (!fault.empty())
      return llvm::createStringError(fault);
    return value;
  }

private:
  double parseSum();
  double parseProduct();
  double parseSigned();
  double parseAtom();
  double parseCall(StringRef function);

  bool take(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }
  double fail(const Twine &message) {
    if (fault.empty())
      fault = message.str();
    rest = {};
    return 1;
  }
  double failAtToken() {
    return rest.empty()
               ? fail("it ends too soon")
               : fail("'" + rest.take_front(20) + "' is no arithmetic");
  }
  double checkDivisor(double value) {
    return value == 0 ? fail("it divides by zero") : value;
  }

  StringRef rest;
  VariableFn lookup;
  std::string fault;
  int depth = 0;
};
} // namespace

double Parser::parseSum() {
  double value = parseProduct();
  while (true) {
    if (take("+"))
      value += parseProduct();
    else if (take("-"))
      value -= parseProduct();
    else
      return value;
  }
}

double Parser::parseProduct() {
  double value = parseSigned();
  while (true) {
    if (take("*")) {
      value *= parseSigned();
    } else if (take("//")) {
      double divisor = checkDivisor(parseSigned());
      double remainder = std::fmod(value, divisor);
      value =
          std::round((value - remainder) / divisor) - (remainder * divisor < 0);
    } else if (take("/")) {
      value /= checkDivisor(parseSigned());
    } else if (take("%")) {
      double divisor = checkDivisor(parseSigned());
      value = std::fmod(value, divisor);
      value += value * divisor < 0 ? divisor : 0;
    } else {
      return value;
    }
  }
}

double Parser::parseSigned() {
  llvm::SaveAndRestore nested(depth, depth + 1);
  if (depth > kMaxDepth)
    return fail("it nests deeper than " + Twine(kMaxDepth));
  if (take("-"))
    return -parseSigned();
  if (take("+"))
    return parseSigned();
  double base = parseAtom();
  return take("**") ? std::pow(base, parseSigned()) : base;
}

double Parser::parseAtom() {
  if (take("(")) {
    double value = parseSum();
    return take(")") ? value : failAtToken();
  }
  StringRef name =
      rest.take_while([](char c) { return llvm::isAlnum(c) || c == '_'; });
  if (name.empty() || llvm::isDigit(name.front())) {
    double value = 0;
    auto [end, error] = std::from_chars(rest.begin(), rest.end(), value);
    if (error != std::errc())
      return failAtToken();
    rest = rest.drop_front(end - rest.begin());
    return value;
  }
  rest = rest.drop_front(name.size());
  if (take("("))
    return parseCall(name);
  llvm::Expected<double> value = lookup(name);
  return value ? *value : fail(llvm::toString(value.takeError()));
}

double Parser::parseCall(StringRef function) {
  if (!llvm::is_contained({"abs", "float", "int", "max", "min", "round"},
                          function))
    return fail("'" + function +
                "' is none of abs, float, int, max, min and round");
  SmallVector<double> arguments = {parseSum()};
  while (take(","))
    arguments.push_back(parseSum());
  if (!take(")"))
    return failAtToken();

  double first = arguments.front();
  if (function == "max")
    return *llvm::max_element(arguments);
  if (function == "min")
    return *llvm::min_element(arguments);
  if (function == "round" && arguments.size() <= 2) {
    // The wider type keeps a product such as 2.675 * 100 off the tie.
    long double factor =
        std::pow(10.0L, arguments.size() == 2 ? arguments[1] : 0);
    return static_cast<double>(std::nearbyint(first * factor) / factor);
  }
  if (arguments.size() > 1)
    return fail("'" + function + "' has too many arguments");
  if (function == "abs")
    return std::abs(first);
  return function == "int" ? std::trunc(first) : first;
}

llvm::Expected<double> qdq::evaluateArithmetic(StringRef text,
                                               VariableFn lookup) {
  return Parser(text, lookup).evaluate();
}
