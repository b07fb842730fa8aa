//===- AtenSyntax.cpp - Parsing and printing aten.call --------------------===//

#include "qdq/Dialect/Aten/Aten.h"

using namespace mlir;
using namespace mlir::qdq::aten;

using Delimiter = OpAsmParser::Delimiter;

ParseResult CallOp::parse(OpAsmParser &parser, OperationState &state) {
  Builder &builder = parser.getBuilder();
  SmallVector<OpAsmParser::UnresolvedOperand> inputs, sizes;
  SmallVector<Attribute> names, values;

  auto parseItem = [&](SmallVectorImpl<Attribute> &items) -> ParseResult {
    OpAsmParser::UnresolvedOperand operand;
    OptionalParseResult parsed = parser.parseOptionalOperand(operand);
    if (!parsed.has_value())
      return parser.parseAttribute(items.emplace_back());
    inputs.push_back(operand);
    items.push_back(builder.getUnitAttr());
    return *parsed;
  };
  auto parseArgument = [&]() -> ParseResult {
    std::string name;
    if (parser.parseKeywordOrString(&name) || parser.parseEqual())
      return failure();
    names.push_back(builder.getStringAttr(name));
    if (failed(parser.parseOptionalLSquare()))
      return parseItem(values);
    SmallVector<Attribute> items;
    if (failed(parser.parseOptionalRSquare()) &&
        (parser.parseCommaSeparatedList([&] { return parseItem(items); }) ||
         parser.parseRSquare()))
      return failure();
    values.push_back(builder.getArrayAttr(items));
    return success();
  };

  std::string target;
  FunctionType type;
  SMLoc loc = parser.getCurrentLocation();
  if (parser.parseString(&target) ||
      parser.parseCommaSeparatedList(Delimiter::Paren, parseArgument) ||
      (succeeded(parser.parseOptionalKeyword("sizes")) &&
       parser.parseOperandList(sizes, Delimiter::Paren)) ||
      parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColonType(type) ||
      parser.resolveOperands(inputs, type.getInputs(), loc, state.operands) ||
      parser.resolveOperands(sizes, builder.getIndexType(), state.operands))
    return failure();

  Properties &properties = state.getOrAddProperties<Properties>();
  properties.target = builder.getStringAttr(target);
  properties.names = builder.getArrayAttr(names);
  properties.values = builder.getArrayAttr(values);
  properties.operandSegmentSizes = {static_cast<int32_t>(inputs.size()),
                                    static_cast<int32_t>(sizes.size())};
  state.addTypes(type.getResults());
  return success();
}

void CallOp::print(OpAsmPrinter &printer) {
  auto printItem = [&](OpFoldResult item) {
    if (!item)
      printer << "none";
    else if (auto value = dyn_cast<Value>(item))
      printer << value;
    else if (auto integer = dyn_cast<IntegerAttr>(cast<Attribute>(item));
             integer && integer.getType().isSignlessInteger(64))
      printer << integer.getInt();
    else
      printer << cast<Attribute>(item);
  };

  printer << ' ' << getTargetAttr() << '(';
  llvm::interleaveComma(getArguments(), printer, [&](const auto &argument) {
    printer.printKeywordOrString(argument.name);
    printer << (argument.isList ? " = [" : " = ");
    llvm::interleaveComma(argument.items, printer, printItem);
    printer << (argument.isList ? "]" : "");
  });
  printer << ')';
  if (!getSizes().empty())
    printer << " sizes(" << getSizes() << ')';
  printer.printOptionalAttrDict(
      (*this)->getDiscardableAttrDictionary().getValue());
  printer << " : ";
  printer.printFunctionalType(getInputs().getTypes(), getResultTypes());
}
