//===- SizeScope.cpp - The symbolic sizes of one function -----------------===//

#include "SizeScope.h"
#include "SizeExpr.h"
#include "qdq/Builders/Sizes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Regex.h"

using namespace mlir;
using namespace mlir::qdq;

/// The name, if `expression` is only a symbol.
static StringRef getSymbolName(StringRef expression) {
  return expression.consume_front("Symbol('") ? expression.split('\'').first
                                              : "";
}

void SizeScope::addInput(Value input, StringRef name,
                         ArrayRef<std::string> path, const JsonView &sizes) {
  inputs[llvm::join(path, "_")] = input;
  for (auto [axis, size] : llvm::enumerate(sizes.getItems())) {
    if (!getTensorType(input).isDynamicDim(axis))
      continue;
    StringRef expression = size["as_expr"]["expr_str"].getString();
    if (StringRef symbol = getSymbolName(expression); !symbol.empty())
      symbols.try_emplace(symbol, dynamicAxes.size());
    dynamicAxes.push_back(
        {input, static_cast<int64_t>(axis),
         ("axis " + Twine(axis) + " of input '" + name + "'").str(),
         expression.str()});
  }
}

Value SizeScope::getAxisSize(Value input, int64_t axis) {
  Value &size = axisSizes[{input, axis}];
  if (!size)
    size = b.createOrFold<tensor::DimOp>(input, axis);
  return size;
}

Value SizeScope::build(StringRef text) {
  if (Value known = expressions.lookup(text))
    return known;
  auto getSymbol = [&](StringRef name) -> Value {
    auto found = symbols.find(name);
    if (found == symbols.end())
      return nullptr;
    const InputAxis &source = dynamicAxes[found->second];
    return getAxisSize(source.input, source.axis);
  };
  auto getNothing = [](ArrayRef<std::string>, int64_t) { return Value(); };
  return expressions[text] = buildSizeExpr(b, text, {getSymbol, getNothing});
}

OpFoldResult SizeScope::get(const JsonView &symbolic, Location user) {
  auto [tag, payload] = symbolic.getCase();
  if (tag == "as_int")
    return b.getI64IntegerAttr(payload.getInt());
  if (tag == "as_float")
    return b.getF64FloatAttr(payload.getFloat());
  if (tag == "as_bool")
    return b.getBoolAttr(payload.getBool());

  StringRef text = payload["expr_str"].getString();
  if (Value value = build(text))
    return value;
  // PyTorch names what it learns from the contents of a tensor u0 or zuf0.
  if (text.contains("Symbol('u") || text.contains("Symbol('zuf"))
    document.emitError(user)
        << "a size or number depends on the values in a tensor, as with "
           "item(), nonzero() or a boolean index; QDQ needs them to follow "
           "from the sizes of the inputs";
  else
    document.emitError(user) << "cannot compute the size " << text
                             << " from the sizes of the inputs";
  return {};
}

void SizeScope::assertSize(Value size, arith::CmpIPredicate predicate,
                           Value bound, const Twine &message) {
  if (size == bound)
    return;
  cf::AssertOp::create(b, arith::CmpIOp::create(b, predicate, size, bound),
                       message.str());
}

/// `L['x'].size()[1]` as its author would write it: `x.size(1)`.
static std::string simplifyGuard(StringRef guard) {
  std::string text = guard.str();
  for (auto [pattern, replacement] :
       {std::pair(R"(L\['([^']*)'\])", "\\1"),
        std::pair(R"(\.size\(\)\[([0-9]+)\])", ".size(\\1)"),
        std::pair(R"(torch\.sym_)", "")})
    for (llvm::Regex regex(pattern); regex.match(text);)
      text = regex.sub(replacement, text);
  return text;
}

void SizeScope::buildInputGuard(StringRef text) {
  auto getInputSize = [&](ArrayRef<std::string> path, int64_t axis) -> Value {
    // The second form drops the name that collects keyword arguments.
    Value input = inputs.lookup(llvm::join(path, "_"));
    if (!input && !path.empty())
      input = inputs.lookup(llvm::join(path.drop_front(), "_"));
    if (!input || axis < 0 || axis >= getTensorType(input).getRank())
      return nullptr;
    return getAxisSize(input, axis);
  };
  auto getNothing = [](StringRef) { return Value(); };
  Value holds = buildSizeExpr(b, text, {getNothing, getInputSize});
  if (holds && matchPattern(holds, m_One()))
    return;
  if (!holds || !holds.getType().isInteger(1)) {
    document.emitError(b.getLoc()) << "cannot check the guard " << text;
    return;
  }
  cf::AssertOp::create(b, holds, "the model needs " + simplifyGuard(text));
}

void SizeScope::buildGuards(const JsonView &program, bool hasExactRanges,
                            const DenseSet<Value> &ignored) {
  JsonView ranges = program["range_constraints"];
  // The first axis of each expression.
  llvm::StringMap<const InputAxis *> firstAxes;
  for (const InputAxis &axis : dynamicAxes) {
    if (ignored.contains(axis.input))
      continue;
    Value size = getAxisSize(axis.input, axis.axis);
    StringRef symbol = getSymbolName(axis.expression);
    auto [first, isFirst] = firstAxes.try_emplace(axis.expression, &axis);
    if (!isFirst) {
      assertSize(size, arith::CmpIPredicate::eq,
                 getAxisSize(first->second->input, first->second->axis),
                 axis.description + " must equal " +
                     first->second->description);
    } else if (symbol.empty()) {
      if (Value derived = build(axis.expression);
          derived && derived.getType().isIndex())
        assertSize(size, arith::CmpIPredicate::eq, derived,
                   axis.description + " must follow from the other sizes");
    } else if (std::optional<JsonView> range = ranges.find(symbol)) {
      std::optional<JsonView> least = range->find("min_val");
      if (least && least->getInt() > (hasExactRanges ? 0 : 2))
        assertSize(size, arith::CmpIPredicate::sge,
                   buildIndex(b, least->getInt()),
                   axis.description + " is too short");
      if (std::optional<JsonView> greatest = range->find("max_val"))
        assertSize(size, arith::CmpIPredicate::sle,
                   buildIndex(b, greatest->getInt()),
                   axis.description + " is too long");
    }
  }

  if (std::optional<JsonView> guards = program.find("guards_code"))
    for (const JsonView &guard : guards->getItems())
      // Inputs are always dense, so only their sizes can fail a guard.
      if (StringRef text = guard.getString();
          text.contains(".size()") && !text.contains(".stride()"))
        buildInputGuard(text);
}
