//===- GraphImporter.cpp - The nodes of one graph -------------------------===//

#include "GraphImporter.h"
#include "ImplicitMoves.h"
#include "Schema.h"
#include "qdq/Builders/LinalgBuilders.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

using namespace mlir;
using namespace mlir::qdq;
using aten::NamedArgument;

void GraphImporter::bind(StringRef name, Value tensor) {
  tensors[name] = tensor;
  if (std::optional<JsonView> meta = graph["tensor_values"].find(name))
    context.devices[tensor] = readDevice(b.getContext(), (*meta)["device"]);
}

Value GraphImporter::readTensor(StringRef name) {
  Value tensor = tensors.lookup(name);
  if (!tensor) {
    emitError() << "the graph reads '" << name << "' before it defines it";
    return nullptr;
  }
  if (context.unread.erase(tensor))
    tensor.setLoc(b.getLoc());
  tensor = context.aliases.getCurrent(tensor);
  if (Operation *mutation = context.aliases.findMissedMutation(tensor);
      mutation && !context.onlyChecks) {
    InFlightDiagnostic error = emitError();
    error << "'" << name << "' is read after it was changed in place through "
          << "a view; save program.run_decompositions({}) instead";
    error.attachNote(mutation->getLoc()) << "it was changed here";
  }
  return tensor;
}

OpFoldResult GraphImporter::readItem(StringRef tag, const JsonView &payload) {
  if (tag == "as_none")
    return {};
  if (tag == "as_tensor")
    return readTensor(payload["name"].getString());
  if (Attribute literal = readLiteral(b.getContext(), tag, payload))
    return literal;
  if (tag != "as_optional_tensor" && !tag.starts_with("as_sym_")) {
    emitError() << "QDQ cannot import an argument of the kind '" << tag << "'";
    return {};
  }
  auto [innerTag, inner] = payload.getCase();
  if (innerTag != "as_name")
    return readItem(innerTag, inner);
  JsonView values = graph[(tag.drop_front(3) + "_values").str()];
  return context.sizes.get(values[inner.getString()], b.getLoc());
}

NamedArgument GraphImporter::readArgument(StringRef name,
                                          const JsonView &argument) {
  auto [tag, payload] = argument.getCase();
  // The case of a list is the plural of the case of its items.
  if (!tag.consume_back("s"))
    return {name, readItem(tag, payload)};
  SmallVector<OpFoldResult> items;
  for (const JsonView &item : payload.getItems())
    items.push_back(readItem(tag, item));
  return {name, std::move(items)};
}

SmallVector<StringRef> GraphImporter::readResultNames(const JsonView &node) {
  SmallVector<StringRef> names;
  for (const JsonView &output : node["outputs"].getItems()) {
    if (std::optional<JsonView> tensor = output.find("as_tensor"))
      names.push_back((*tensor)["name"].getString());
    if (std::optional<JsonView> list = output.find("as_tensors"))
      for (const JsonView &tensor : list->getItems())
        names.push_back(tensor["name"].getString());
  }
  return names;
}

/// Returns what the changed tensor has become.
Value GraphImporter::recordMutation(aten::CallOp op, StringRef target) {
  if (op.getInputs().empty() || op.getNumResults() != 1) {
    emitError() << "QDQ cannot import the in-place operator '" << target << "'";
    return op.getResult(0);
  }
  Value self = op.getInputs()[0], result = op.getResult(0);
  Value base = context.aliases.getBase(self);
  if (auto load = base.getDefiningOp<LoadOp>(); load && !context.onlyChecks)
    emitError() << "'" << target << "' changes '" << load.getGlobal()
                << "', but a compiled model keeps no state between calls; "
                   "export the model in eval mode";

  // It keeps its dtype, even if autocast should widen another operand.
  if (getFloatType(self) && op.getTarget() != "copy" &&
      llvm::any_of(op.getInputs().drop_front(), getFloatType))
    result = aten::buildCall(b, "copy", {{"self", self}, {"src", result}},
                             op.getResultSizes(), getFloatType(self));
  context.aliases.addMutation(self, result);
  return result;
}

/// Export keeps every dynamic axis of a squeeze, but states no guard for that.
static void guardSqueeze(ImplicitLocOpBuilder &b, aten::CallOp op) {
  auto self = op.getTensor("self");
  int64_t rank = self ? self.getType().getRank() : 0;
  for (int64_t axis : llvm::seq(rank)) {
    auto namesAxis = [&](OpFoldResult item) {
      return item && (isConstantIntValue(item, axis) ||
                      isConstantIntValue(item, axis - rank));
    };
    if (!self.getType().isDynamicDim(axis) ||
        (op.getTarget() != "squeeze" &&
         llvm::none_of(op.getList("dim"), namesAxis)))
      continue;
    Value size = buildIndex(b, getSize(b, self, axis));
    cf::AssertOp::create(b,
                         arith::CmpIOp::create(b, arith::CmpIPredicate::ne,
                                               size, buildIndex(b, 1)),
                         "squeeze" + describeModule(op) +
                             " was exported for a size other than 1");
  }
}

/// Tensors have no layout in the IR, but `as_strided` depends on the one that
/// its input had in PyTorch.
void GraphImporter::addLayout(StringRef tensor,
                              SmallVectorImpl<NamedArgument> &arguments) {
  JsonView meta = graph["tensor_values"][tensor];
  SmallVector<OpFoldResult> strides;
  for (const JsonView &stride : meta["strides"].getItems())
    strides.push_back(context.sizes.get(stride, b.getLoc()));
  arguments.emplace_back("self_stride", std::move(strides));
  arguments.emplace_back("self_offset",
                         context.sizes.get(meta["storage_offset"], b.getLoc()));
}

void GraphImporter::importCall(StringRef target, const JsonView &node) {
  SmallVector<StringRef> resultNames = readResultNames(node);
  // Sizes come from their expressions, and dtypes are checked by the types.
  if (resultNames.empty() && target != "_assert_scalar" &&
      (target.starts_with("_assert") || target.starts_with("sym_") ||
       !node["outputs"].getItems().empty()))
    return;

  SmallVector<NamedArgument> arguments;
  for (const JsonView &input : node["inputs"].getItems())
    arguments.push_back(readArgument(input["name"].getString(), input["arg"]));
  if (target == "as_strided")
    addLayout(node["inputs"][0]["arg"]["as_tensor"]["name"].getString(),
              arguments);
  if (target == "_assert_scalar" && !arguments.empty()) {
    if (auto holds = dyn_cast_if_present<Value>(arguments[0].getSingle()))
      cf::AssertOp::create(b, holds,
                           "the sizes fail an assertion of the model");
    return;
  }
  if (resultNames.empty() && context.onlyChecks)
    return;
  if (resultNames.empty() ||
      (!context.onlyChecks &&
       (target.ends_with(".out") || target.ends_with("_out")))) {
    emitError() << "'" << target << "' works by changing its arguments; save "
                << "program.run_decompositions({}) instead";
    return;
  }

  SmallVector<Type> types;
  SmallVector<Value> sizes;
  for (StringRef name : resultNames) {
    JsonView meta = graph["tensor_values"][name];
    types.push_back(readTensorType(b.getContext(), meta));
    for (const JsonView &size : meta["sizes"].getItems())
      if (!size.find("as_int"))
        sizes.push_back(
            dyn_cast_if_present<Value>(context.sizes.get(size, b.getLoc())));
  }
  if (llvm::is_contained(sizes, nullptr))
    node.reject("results whose sizes are integers");
  if (context.document.hasFailed())
    return;

  std::string functional = getFunctionalTarget(target);
  auto op = aten::CallOp::create(
      b, types, functional.empty() ? target : functional, arguments, sizes);
  // An attribute too, since printing IR drops locations by default.
  if (StringRef path = getModulePath(b.getLoc()); !path.empty())
    op->setDiscardableAttr(kModuleAttrName, b.getStringAttr(path));
  if (auto device = dyn_cast_if_present<Attribute>(op.getArgument("device")))
    op->setDiscardableAttr(kDeviceAttrName, device);

  if (op.getBaseName() == "squeeze")
    guardSqueeze(b, op);

  spellOutMoves(op,
                readDevice(b.getContext(),
                           graph["tensor_values"][resultNames[0]]["device"]),
                context.devices);

  SmallVector<Value> results = op.getResults();
  if (functional.empty() || functional == "detach")
    context.aliases.addCall(op);
  else
    results[0] = recordMutation(op, target);
  for (auto [name, result] : llvm::zip_equal(resultNames, results))
    bind(name, result);
}

/// `operands` has a name in this graph for each input of the nested one.
/// Returns that one's tensor outputs.
SmallVector<Value>
GraphImporter::importNestedGraph(const JsonView &argument,
                                 ArrayRef<StringRef> operands) {
  JsonView nested = argument["arg"]["as_graph"]["graph"];
  GraphImporter importer(context, nested);
  for (auto [input, operand] : llvm::zip(nested["inputs"].getItems(), operands))
    if (std::optional<JsonView> tensor = input.find("as_tensor"))
      importer.bind((*tensor)["name"].getString(), readTensor(operand));
  importer.importNodes();
  return llvm::map_to_vector(readResultNames(nested), [&](StringRef name) {
    return importer.readTensor(name);
  });
}

/// A literal, a relation of sizes, or a tensor of one element. Null for
/// another.
static Value buildCondition(ImplicitLocOpBuilder &b, OpFoldResult predicate) {
  if (auto literal = dyn_cast_if_present<BoolAttr>(
          dyn_cast_if_present<Attribute>(predicate)))
    return arith::ConstantOp::create(b, literal);
  auto value = dyn_cast_if_present<Value>(predicate);
  if (value && isa<TensorType>(value.getType())) {
    value = aten::buildCall(b, "any", {{"self", value}}, {}, b.getI1Type());
    value = tensor::ExtractOp::create(b, value, ValueRange());
  }
  return value ? buildCast(b, value, b.getI1Type()) : value;
}

void GraphImporter::importCond(const JsonView &node) {
  std::vector<JsonView> inputs = node["inputs"].getItems();
  Value condition =
      inputs.size() == 4
          ? buildCondition(b, readArgument("", inputs[0]["arg"]).getSingle())
          : nullptr;
  if (!condition)
    return node.reject("a predicate, two graphs and their operands");
  // Sizes stand among them as if they were tensors.
  SmallVector<StringRef> operands;
  if (std::optional<JsonView> listed = inputs[3]["arg"].find("as_tensors"))
    for (const JsonView &operand : listed->getItems())
      operands.push_back(operand["name"].getString());
  SmallVector<StringRef> names = readResultNames(node);
  SmallVector<Type> types;
  for (StringRef name : names) {
    JsonView meta = graph["tensor_values"][name];
    types.push_back(readTensorType(b.getContext(), meta));
    // This refuses branches whose results differ in size.
    for (const JsonView &size : meta["sizes"].getItems())
      context.sizes.get(size, b.getLoc());
  }

  auto op = scf::IfOp::create(b, types, condition, /*addThenBlock=*/true,
                              /*addElseBlock=*/true);
  for (auto [side, region] : llvm::enumerate(op->getRegions())) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(&region.front());
    SmallVector<Value> results = importNestedGraph(inputs[1 + side], operands);
    if (results.size() != types.size())
      node.reject("graphs with the node's results");
    if (context.document.hasFailed())
      return;
    for (auto [result, type] : llvm::zip_equal(results, types))
      result = b.createOrFold<tensor::CastOp>(type, result);
    scf::YieldOp::create(b, results);
  }
  for (auto [name, result] : llvm::zip_equal(names, op.getResults()))
    bind(name, result);
}

void GraphImporter::importWrapper(StringRef name, const JsonView &node) {
  bool isAutocast = name == "wrap_with_autocast";
  if (!isAutocast && name != "wrap_with_set_grad_enabled") {
    emitError() << "QDQ cannot import the higher-order operator '" << name
                << "'";
    return;
  }
  // Autocast leads with its device, dtype, and two switches; the other with
  // one.
  size_t numSettings = isAutocast ? 4 : 1;
  std::vector<JsonView> inputs = node["inputs"].getItems();
  if (inputs.size() <= numSettings)
    return node.reject("a graph among the inputs");

  Location loc = b.getLoc();
  Region body;
  OpBuilder::InsertPoint outside = b.saveInsertionPoint();
  if (isAutocast)
    b.createBlock(&body);
  SmallVector<StringRef> operands;
  for (const JsonView &input : ArrayRef(inputs).drop_front(numSettings + 1)) {
    std::optional<JsonView> tensor = input["arg"].find("as_tensor");
    operands.push_back(tensor ? (*tensor)["name"].getString() : "");
  }
  SmallVector<Value> results = importNestedGraph(inputs[numSettings], operands);
  b.setLoc(loc);

  if (isAutocast) {
    if (context.document.hasFailed()) {
      body.dropAllReferences();
      return b.restoreInsertionPoint(outside);
    }
    YieldOp::create(b, results);
    b.restoreInsertionPoint(outside);
    TypeAttr dtype;
    if (inputs[2]["arg"]["as_bool"].getBool())
      dtype = dyn_cast_if_present<TypeAttr>(dyn_cast_if_present<Attribute>(
          readArgument("dtype", inputs[1]["arg"]).getSingle()));
    // PyTorch turns autocast off when it is asked for f32.
    if (dtype && dtype.getValue().isF32())
      dtype = nullptr;
    auto op = AutocastOp::create(b, ValueRange(results).getTypes(),
                                 readDeviceKind(inputs[0]["arg"]["as_string"]),
                                 dtype);
    op.getRegion().takeBody(body);
    for (auto [inner, outer] : llvm::zip_equal(results, op.getResults())) {
      context.aliases.addYield(inner, outer);
      inner = outer;
    }
  }
  for (auto [resultName, result] : llvm::zip(readResultNames(node), results))
    bind(resultName, result);
}

void GraphImporter::importNodes() {
  Location outer = b.getLoc();
  for (const JsonView &node : graph["nodes"].getItems()) {
    if (context.document.hasFailed())
      break;
    b.setLoc(readLocation(node, outer, context.ambiguousPaths));
    StringRef target = node["target"].getString();
    if (target == "torch.ops.higher_order.cond") {
      importCond(node);
    } else if (target.consume_front("torch.ops.higher_order.")) {
      importWrapper(target, node);
    } else if (target.consume_front("torch.ops.")) {
      target.consume_back(".default");
      auto [library, name] = target.split('.');
      importCall(library == "aten" ? name.str() : (library + "::" + name).str(),
                 node);
    } else if (!readResultNames(node).empty()) {
      emitError() << "QDQ cannot import a call of '" << target << "'";
    }
  }
  b.setLoc(outer);
}
