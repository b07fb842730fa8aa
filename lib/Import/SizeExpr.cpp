//===- SizeExpr.cpp - Arithmetic on the sizes of inputs -------------------===//

#include "SizeExpr.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mlir::qdq;
using BinaryFn = Value (*)(ImplicitLocOpBuilder &, Value, Value);
using UnaryFn = Value (*)(ImplicitLocOpBuilder &, Value);

//===----------------------------------------------------------------------===//
// Python's arithmetic
//===----------------------------------------------------------------------===//

static bool isFloat(Value x) { return x.getType().isF64(); }

static Value toFloat(ImplicitLocOpBuilder &b, Value x) {
  return buildCast(b, x, b.getF64Type());
}
static Value toInt(ImplicitLocOpBuilder &b, Value x) {
  return buildCast(b, x, b.getIndexType());
}
static Value toTruth(ImplicitLocOpBuilder &b, Value x) {
  return buildCast(b, x, b.getI1Type());
}

template <typename IntOp, typename FloatOp>
static Value apply(ImplicitLocOpBuilder &b, Value x, Value y) {
  if (isFloat(x) || isFloat(y))
    return b.createOrFold<FloatOp>(toFloat(b, x), toFloat(b, y));
  return b.createOrFold<IntOp>(toInt(b, x), toInt(b, y));
}

template <arith::CmpIPredicate OnInts, arith::CmpFPredicate OnFloats>
static Value compare(ImplicitLocOpBuilder &b, Value x, Value y) {
  if (isFloat(x) || isFloat(y))
    return arith::CmpFOp::create(b, OnFloats, toFloat(b, x), toFloat(b, y));
  return b.createOrFold<arith::CmpIOp>(OnInts, toInt(b, x), toInt(b, y));
}

template <typename Op>
static Value connect(ImplicitLocOpBuilder &b, Value x, Value y) {
  return b.createOrFold<Op>(toTruth(b, x), toTruth(b, y));
}

template <typename Op>
static Value applyToFloat(ImplicitLocOpBuilder &b, Value x) {
  return b.createOrFold<Op>(toFloat(b, x));
}

template <typename Op>
static Value roundToInt(ImplicitLocOpBuilder &b, Value x) {
  return toInt(b, applyToFloat<Op>(b, x));
}

static constexpr BinaryFn kAdd = apply<arith::AddIOp, arith::AddFOp>;
static constexpr BinaryFn kSubtract = apply<arith::SubIOp, arith::SubFOp>;
static constexpr BinaryFn kMultiply = apply<arith::MulIOp, arith::MulFOp>;
static constexpr BinaryFn kMax = apply<arith::MaxSIOp, arith::MaximumFOp>;

static Value divide(ImplicitLocOpBuilder &b, Value x, Value y) {
  return b.createOrFold<arith::DivFOp>(toFloat(b, x), toFloat(b, y));
}

static Value floorDivide(ImplicitLocOpBuilder &b, Value x, Value y) {
  if (isFloat(x) || isFloat(y))
    return applyToFloat<math::FloorOp>(b, divide(b, x, y));
  // An empty input can make the divisor 0, which must not trap.
  y = toInt(b, y);
  y = b.createOrFold<arith::SelectOp>(toTruth(b, y), y, buildIndex(b, 1));
  return b.createOrFold<arith::FloorDivSIOp>(toInt(b, x), y);
}

static Value modulo(ImplicitLocOpBuilder &b, Value x, Value y) {
  return kSubtract(b, x, kMultiply(b, floorDivide(b, x, y), y));
}

static Value power(ImplicitLocOpBuilder &b, Value x, Value y) {
  Value result = b.createOrFold<math::PowFOp>(toFloat(b, x), toFloat(b, y));
  if (isFloat(x) || isFloat(y) || getConstantIntValue(y).value_or(0) < 0)
    return result;
  return roundToInt<math::RoundEvenOp>(b, result);
}

static Value negate(ImplicitLocOpBuilder &b, Value x) {
  return kSubtract(b, buildIndex(b, 0), x);
}

static Value invert(ImplicitLocOpBuilder &b, Value x) {
  return connect<arith::XOrIOp>(b, x, buildIndex(b, 1));
}

namespace {
/// An operator, as Python's infix and as the functions of SymPy and PyTorch.
struct BinaryOperator {
  StringRef infix;
  int precedence;
  StringRef functions;
  BinaryFn build;
};

struct UnaryFunction {
  StringRef functions;
  UnaryFn build;
};
} // namespace

using IntIs = arith::CmpIPredicate;
using FloatIs = arith::CmpFPredicate;
static constexpr int kNotPrecedence = 3;
static constexpr int kPowerPrecedence = 7;

/// An infix comes before the shorter ones that it starts with.
static const BinaryOperator kBinaryOperators[] = {
    {"or", 1, "Or", connect<arith::OrIOp>},
    {"and", 2, "And", connect<arith::AndIOp>},
    {"==", 4, "Equality Eq", compare<IntIs::eq, FloatIs::OEQ>},
    {"!=", 4, "Unequality Ne", compare<IntIs::ne, FloatIs::UNE>},
    {"<=", 4, "LessThan", compare<IntIs::sle, FloatIs::OLE>},
    {">=", 4, "GreaterThan", compare<IntIs::sge, FloatIs::OGE>},
    {"<", 4, "StrictLessThan", compare<IntIs::slt, FloatIs::OLT>},
    {">", 4, "StrictGreaterThan", compare<IntIs::sgt, FloatIs::OGT>},
    {"+", 5, "Add", kAdd},
    {"-", 5, "", kSubtract},
    {"**", kPowerPrecedence, "Pow PowByNatural FloatPow", power},
    {"*", 6, "Mul", kMultiply},
    {"//", 6, "FloorDiv CleanDiv", floorDivide},
    {"/", 6, "Rational IntTrueDiv FloatTrueDiv", divide},
    {"%", 6, "Mod PythonMod", modulo},
    {"", 0, "Min min torch.sym_min", apply<arith::MinSIOp, arith::MinimumFOp>},
    {"", 0, "Max max torch.sym_max", kMax},
};

static const UnaryFunction kUnaryFunctions[] = {
    {"Integer TruncToInt int math.trunc", toInt},
    {"ToFloat float torch.sym_float", toFloat},
    {"floor FloorToInt math.floor", roundToInt<math::FloorOp>},
    {"ceiling CeilToInt math.ceil", roundToInt<math::CeilOp>},
    {"RoundToInt round", roundToInt<math::RoundEvenOp>},
    {"OpaqueUnaryFn_sqrt math.sqrt torch._sym_sqrt",
     applyToFloat<math::SqrtOp>},
    {"Not", invert},
    {"Abs abs",
     [](ImplicitLocOpBuilder &b, Value x) { return kMax(b, x, negate(b, x)); }},
};

//===----------------------------------------------------------------------===//
// Parsing
//===----------------------------------------------------------------------===//

namespace {
/// Each method gives null on failure.
class Parser {
public:
  Parser(ImplicitLocOpBuilder &b, StringRef text, SizeLeaves leaves)
      : b(b), rest(text), leaves(leaves) {}

  Value parseAll() {
    Value value = parseExpr(1);
    return rest.trim().empty() ? value : nullptr;
  }

private:
  bool consume(StringRef token) {
    rest = rest.ltrim();
    return rest.consume_front(token);
  }
  StringRef takeWhile(function_ref<bool(char)> accepts) {
    rest = rest.ltrim();
    StringRef taken = rest.take_while(accepts);
    rest = rest.drop_front(taken.size());
    return taken;
  }
  StringRef takeUpTo(char end) {
    StringRef taken;
    std::tie(taken, rest) = rest.split(end);
    return taken;
  }

  Value parseExpr(int leastPrecedence);
  Value parseOperand();
  Value parseNumber();
  Value parseInputSize();
  Value parseCall(StringRef name);

  static constexpr int kMaxDepth = 200;
  ImplicitLocOpBuilder &b;
  StringRef rest;
  SizeLeaves leaves;
  int depth = 0;
};
} // namespace

Value Parser::parseExpr(int leastPrecedence) {
  llvm::SaveAndRestore nesting(depth, depth + 1);
  Value lhs = depth < kMaxDepth ? parseOperand() : nullptr;
  while (lhs) {
    rest = rest.ltrim();
    const auto *op = llvm::find_if(kBinaryOperators, [&](const auto &known) {
      return !known.infix.empty() && rest.starts_with(known.infix);
    });
    if (op == std::end(kBinaryOperators) || op->precedence < leastPrecedence)
      break;
    consume(op->infix);
    // Only a power groups to the right.
    Value rhs = parseExpr(std::min(op->precedence + 1, kPowerPrecedence));
    lhs = rhs ? op->build(b, lhs, rhs) : nullptr;
  }
  return lhs;
}

Value Parser::parseOperand() {
  auto applyTo = [&](Value x, UnaryFn build) {
    return x ? build(b, x) : nullptr;
  };
  if (consume("-"))
    return applyTo(parseExpr(kPowerPrecedence), negate);
  if (consume("not ") || (rest.starts_with("not(") && consume("not")))
    return applyTo(parseExpr(kNotPrecedence), invert);
  for (auto [open, close] : {std::pair("(", ")"), std::pair("'", "'")}) {
    if (consume(open)) {
      Value inner = parseExpr(1);
      return consume(close) ? inner : nullptr;
    }
  }
  if (rest.starts_with("L["))
    return parseInputSize();
  if (!rest.empty() && llvm::isDigit(rest[0]))
    return parseNumber();

  StringRef name = takeWhile(
      [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.'; });
  if (name.equals_insensitive("true") || name.equals_insensitive("false"))
    return buildNumber(b, b.getI1Type(), name.equals_insensitive("true"));
  return consume("(") ? parseCall(name) : nullptr;
}

Value Parser::parseNumber() {
  char previous = 0;
  StringRef text = takeWhile([&](char c) {
    bool isSign = (c == '-' || c == '+') && previous == 'e';
    previous = c;
    return llvm::isDigit(c) || c == '.' || c == 'e' || isSign;
  });
  if (int64_t whole = 0; !text.getAsInteger(10, whole))
    return buildIndex(b, whole);
  double real = 0;
  return text.getAsDouble(real) ? nullptr
                                : buildNumber(b, b.getF64Type(), real);
}

Value Parser::parseInputSize() {
  consume("L");
  SmallVector<std::string> path;
  while (!consume(".size()[")) {
    if (rest.starts_with("['") || rest.starts_with("[\"")) {
      char quote = rest[1];
      rest = rest.drop_front(2);
      path.emplace_back(takeUpTo(quote));
      consume("]");
    } else if (consume("[")) {
      path.emplace_back(takeUpTo(']'));
    } else if (consume(".")) {
      path.emplace_back(
          takeWhile([](char c) { return llvm::isAlnum(c) || c == '_'; }));
    } else {
      return nullptr;
    }
  }
  int64_t axis = 0;
  return takeUpTo(']').getAsInteger(10, axis) ? nullptr
                                              : leaves.getInputSize(path, axis);
}

Value Parser::parseCall(StringRef name) {
  // Both end in keyword arguments that do not change the value.
  if (name == "Symbol" || name == "Float") {
    Value value = name == "Float" ? parseOperand()
                  : consume("'")  ? leaves.getSymbol(takeUpTo('\''))
                                  : nullptr;
    takeUpTo(')');
    return value && name == "Float" ? toFloat(b, value) : value;
  }

  SmallVector<Value> arguments;
  do
    arguments.push_back(parseExpr(1));
  while (arguments.back() && consume(","));
  if (!arguments.back() || !consume(")"))
    return nullptr;

  auto isNamed = [&](StringRef functions) {
    return !name.empty() &&
           llvm::is_contained(llvm::split(functions, ' '), name);
  };
  for (const UnaryFunction &function : kUnaryFunctions)
    if (isNamed(function.functions) && arguments.size() == 1)
      return function.build(b, arguments[0]);
  for (const BinaryOperator &op : kBinaryOperators) {
    if (!isNamed(op.functions))
      continue;
    Value result = arguments[0];
    for (Value next : llvm::drop_begin(arguments))
      result = op.build(b, result, next);
    return result;
  }
  return nullptr;
}

Value qdq::buildSizeExpr(ImplicitLocOpBuilder &b, StringRef text,
                         SizeLeaves leaves) {
  return Parser(b, text, leaves).parseAll();
}
