//===- Importer.cpp - Programs as functions and globals -------------------===//

#include "qdq/Import/Importer.h"
#include "GraphImporter.h"
#include "Recurrent.h"
#include "Schema.h"
#include "TrainingOps.h"
#include "qdq/Program/RuntimeTypes.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Verifier.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

static constexpr int64_t kSchemaMajorVersion = 8;

namespace {
/// The globals of a module. Tensors with the same memory are one global.
class GlobalTable {
public:
  explicit GlobalTable(Program &program)
      : program(program), symbols(*program.module) {}

  /// `tensor` is null for a weight without data.
  GlobalOp getOrCreate(StringRef name, const qdqrt::Tensor *tensor,
                       RankedTensorType type, DeviceAttr device);

private:
  Program &program;
  SymbolTable symbols;
  DenseMap<std::pair<const void *, Type>, GlobalOp> byMemory;
  llvm::StringMap<GlobalOp> withoutData;
  Operation *last = nullptr;
};

/// Imports one program as one function.
class FunctionImporter {
public:
  FunctionImporter(const ExportedProgram &source, JsonDocument &document,
                   GlobalTable &globals, func::FuncOp function,
                   bool onlyChecks);

  /// Returns the call spec, which tells a front end how Python's arguments and
  /// results map to the function's tensors.
  /// A variant takes the call spec of the `main` function as its pattern.
  FailureOr<json::Object> run(const json::Object *main);

private:
  void importWeight(StringRef kind, const JsonView &spec);
  json::Value importInput(StringRef kind, const JsonView &spec,
                          const InputLeaf &leaf);
  json::Value importOutput(const JsonView &argument, bool isNumber);
  void returnMutatedInput(BlockArgument input, Value changed);
  void returnInputsChangedInPlace();
  DenseSet<Value> findIgnoredInputs(const JsonView &signature);
  void finishSignature(const DenseSet<Value> &ignored);

  const ExportedProgram &source;
  JsonDocument &document;
  GlobalTable &globals;
  func::FuncOp function;
  ImplicitLocOpBuilder b;
  /// Separates the sizes from the rest of the body.
  UnrealizedConversionCastOp anchor;
  SizeScope sizes;
  ImportContext context;
  JsonView graphModule;
  JsonView graph;
  GraphImporter nodes;

  DenseMap<Operation *, Value> loads;
  SmallVector<DictionaryAttr> argumentAttrs, resultAttrs;
  SmallVector<Value> results;
  llvm::StringMap<BlockArgument> placeholders;
  /// The names of the inputs whose new values are the last results.
  json::Array mutated;
};
} // namespace

GlobalOp GlobalTable::getOrCreate(StringRef name, const qdqrt::Tensor *tensor,
                                  RankedTensorType type, DeviceAttr device) {
  GlobalOp &global =
      tensor ? byMemory[{tensor->bytes.data(), type}] : withoutData[name];
  if (global)
    return global;
  OpBuilder builder(type.getContext());
  global = GlobalOp::create(builder, program.module->getLoc(), name, type,
                            /*isMutable=*/false, /*value=*/nullptr);
  global->setDiscardableAttr(kDeviceAttrName, device);
  symbols.insert(global, last ? std::next(last->getIterator())
                              : program.module->begin());
  last = global;
  if (tensor)
    program.weights[global.getSymName().str()] = *tensor;
  return global;
}

FunctionImporter::FunctionImporter(const ExportedProgram &source,
                                   JsonDocument &document, GlobalTable &globals,
                                   func::FuncOp function, bool onlyChecks)
    : source(source), document(document), globals(globals), function(function),
      b(ImplicitLocOpBuilder::atBlockEnd(function.getLoc(),
                                         function.addEntryBlock())),
      anchor(
          UnrealizedConversionCastOp::create(b, b.getNoneType(), ValueRange())),
      sizes(document, anchor), context(document, sizes, b, onlyChecks),
      graphModule(document.getRoot()["graph_module"]),
      graph(graphModule["graph"]), nodes(context, graph) {
  context.ambiguousPaths = readAmbiguousPaths(graphModule);
}

void FunctionImporter::importWeight(StringRef kind, const JsonView &spec) {
  StringRef placeholder = spec["arg"]["name"].getString();
  StringRef name = spec[(kind + "_name").str()].getString();
  JsonView meta = graph["tensor_values"][placeholder];
  RankedTensorType type = readTensorType(b.getContext(), meta);
  auto tensor = source.tensors.find(name.str());
  std::optional<qdqrt::TensorType> expected = getRuntimeType(type);
  DeviceAttr device = readDevice(b.getContext(), meta["device"]);
  bool needsData = !context.onlyChecks && device.getKind() != DeviceKind::Meta;
  if (!type.hasStaticShape() ||
      (needsData && (tensor == source.tensors.end() || !expected ||
                     !expected->admits(tensor->second.type)))) {
    document.emitError(b.getLoc()) << "the program has no data of type " << type
                                   << " for '" << name << "'";
    return;
  }
  GlobalOp global = globals.getOrCreate(
      name, needsData ? &tensor->second : nullptr, type, device);
  Value &load = loads[global];
  if (!load)
    load = LoadOp::create(b, global);
  nodes.bind(placeholder, load);
  context.unread.insert(load);
}

/// A literal of the schema as a constant of the call spec.
static json::Object describeConstant(const JsonView &literal) {
  auto [tag, payload] = literal.getCase();
  tag.consume_front("as_");
  return json::Object{{"kind", tag.str()}, {"value", payload.getValue()}};
}

json::Value FunctionImporter::importInput(StringRef kind, const JsonView &spec,
                                          const InputLeaf &leaf) {
  JsonView argument = spec[kind == "constant_input" ? "value" : "arg"];
  std::optional<JsonView> tensor = argument.find("as_tensor");
  if (!tensor) {
    if (argument.getCase().first.starts_with("as_sym"))
      document.emitError(b.getLoc())
          << "input '" << leaf.name << "' is a number that may vary; pass it "
          << "as a tensor";
    json::Object constant = describeConstant(argument);
    constant["name"] = leaf.name;
    return constant;
  }

  StringRef placeholder = (*tensor)["name"].getString();
  JsonView meta = graph["tensor_values"][placeholder];
  BlockArgument input = function.front().addArgument(
      readTensorType(b.getContext(), meta), b.getLoc());
  argumentAttrs.push_back(b.getDictionaryAttr(
      {{kNameAttrName, b.getStringAttr(leaf.name)},
       {kDeviceAttrName, readDevice(b.getContext(), meta["device"])}}));
  nodes.bind(placeholder, input);
  placeholders[placeholder] = input;
  context.unread.insert(input);
  sizes.addInput(input, leaf.name, leaf.path, meta["sizes"]);
  return json::Object{{"kind", "tensor"}, {"name", leaf.name}};
}

json::Value FunctionImporter::importOutput(const JsonView &argument,
                                           bool isNumber) {
  auto value =
      dyn_cast_if_present<Value>(nodes.readArgument("", argument).getSingle());
  // A size that varies in the main function may be fixed in a variant.
  if (std::optional<JsonView> size = argument.find("as_int"); size && isNumber)
    value = arith::ConstantIndexOp::create(b, size->getInt());
  if (!value)
    return describeConstant(argument);

  std::optional<JsonView> tensor = argument.find("as_tensor");
  auto device = DeviceAttr::get(b.getContext(), DeviceKind::CPU, 0);
  if (tensor) {
    JsonView meta = graph["tensor_values"][(*tensor)["name"].getString()];
    device = readDevice(b.getContext(), meta["device"]);
  } else {
    Type type = value.getType().isIndex() ? b.getI64Type() : value.getType();
    value = aten::buildCall(b, "scalar_tensor",
                            {{"s", value}, {"dtype", TypeAttr::get(type)}}, {},
                            type);
  }
  results.push_back(value);
  resultAttrs.push_back(b.getDictionaryAttr({{kDeviceAttrName, device}}));
  return json::Object{{"kind", tensor ? "tensor" : "number"}};
}

/// Tensors are values in the IR, so the caller has to store the change.
void FunctionImporter::returnMutatedInput(BlockArgument input, Value changed) {
  DictionaryAttr attrs = argumentAttrs[input.getArgNumber()];
  mutated.push_back(attrs.getAs<StringAttr>(kNameAttrName).str());
  results.push_back(changed);
  resultAttrs.push_back(
      b.getDictionaryAttr({{kDeviceAttrName, attrs.get(kDeviceAttrName)}}));
}

/// For a program that PyTorch has not functionalized.
void FunctionImporter::returnInputsChangedInPlace() {
  for (BlockArgument input : function.getArguments()) {
    Value changed = context.aliases.getCurrent(input);
    if (context.aliases.findMissedMutation(changed) ||
        changed.getParentBlock() != input.getOwner())
      document.emitError(input.getLoc())
          << "an input is changed in place through a view or under autocast; "
             "save program.run_decompositions({}) instead";
    else if (changed != input)
      returnMutatedInput(input, changed);
  }
}

/// An input that nothing reads may still have decided a branch, by its sizes or
/// by being there. Only a front end can find out that it has not.
DenseSet<Value> FunctionImporter::findIgnoredInputs(const JsonView &signature) {
  llvm::StringSet<> names;
  if (std::optional<JsonView> listed = signature.find("ignored_inputs"))
    for (const JsonView &name : listed->getItems())
      names.insert(name.getString());
  DenseSet<Value> ignored;
  for (auto [input, attrs] : llvm::zip(function.getArguments(), argumentAttrs))
    if (input.use_empty() &&
        names.contains(attrs.getAs<StringAttr>(kNameAttrName)))
      ignored.insert(input);
  return ignored;
}

/// Gives the function its type.
void FunctionImporter::finishSignature(const DenseSet<Value> &ignored) {
  function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                     ValueRange(results).getTypes()));
  function.setAllArgAttrs(argumentAttrs);
  function.setAllResultAttrs(resultAttrs);
  BitVector erased(function.getNumArguments());
  for (BlockArgument argument : function.getArguments())
    erased[argument.getArgNumber()] =
        ignored.contains(argument) && argument.use_empty();
  (void)function.eraseArguments(erased);
}

static bool returnsNumberAt(const json::Object *callSpec, size_t place) {
  const json::Array *outputs =
      callSpec ? callSpec->getArray("outputs") : nullptr;
  return outputs && place < outputs->size() &&
         (*outputs)[place].getAsObject()->getString("kind") == "number";
}

FailureOr<json::Object> FunctionImporter::run(const json::Object *main) {
  JsonView signature = graphModule["module_call_graph"][0]["signature"];
  if (document.hasFailed())
    return failure();
  FailureOr<std::vector<InputLeaf>> leaves =
      readInputLeaves(signature, b.getLoc());
  if (failed(leaves))
    return failure();

  json::Array inputs, outputs;
  for (const JsonView &input :
       graphModule["signature"]["input_specs"].getItems()) {
    auto [kind, spec] = input.getCase();
    if (kind == "parameter" || kind == "buffer" || kind == "tensor_constant")
      importWeight(kind, spec);
    else if ((kind == "user_input" || kind == "constant_input") &&
             inputs.size() < leaves->size())
      inputs.push_back(importInput(kind, spec, (*leaves)[inputs.size()]));
    else
      input.reject("a tensor, a weight or a constant");
  }

  nodes.importNodes();
  for (auto [global, load] : loads)
    if (global->getLoc() == function.getLoc())
      global->setLoc(load.getLoc());

  SmallVector<JsonView> mutations;
  for (const JsonView &output :
       graphModule["signature"]["output_specs"].getItems()) {
    auto [kind, spec] = output.getCase();
    if (kind == "user_output")
      outputs.push_back(
          importOutput(spec["arg"], returnsNumberAt(main, outputs.size())));
    else if (context.onlyChecks)
      continue;
    else if (kind == "user_input_mutation")
      mutations.push_back(spec);
    else
      document.emitError(b.getLoc())
          << "the model has an output of the kind '" << kind
          << "', but a compiled model keeps no state between calls";
  }
  for (const JsonView &spec : mutations) {
    if (auto input = placeholders.lookup(spec["user_input_name"].getString()))
      returnMutatedInput(input,
                         nodes.readTensor(spec["arg"]["name"].getString()));
    else
      spec.reject("the name of an input");
  }
  if (!context.onlyChecks && mutations.empty())
    returnInputsChangedInPlace();
  if (document.hasFailed())
    return failure();
  func::ReturnOp::create(b, results);
  DenseSet<Value> ignored = findIgnoredInputs(signature);
  sizes.buildGuards(document.getRoot(), source.hasExactRanges, ignored);
  anchor.erase();
  finishSignature(ignored);

  json::Object callSpec{{"inputs", std::move(inputs)},
                        {"outputs", std::move(outputs)}};
  if (!mutated.empty())
    callSpec["mutated"] = std::move(mutated);
  for (StringRef key : {"in_spec", "out_spec", "forward_arg_names"})
    callSpec[key] = signature[key].getValue();
  // Not PyTorch's: a front end adds these if it knows the model's own
  // signature, and if the graph holds the casts of an autocast.
  if (std::optional<JsonView> dtype = signature.find("autocast_dtype"))
    function->setDiscardableAttr(
        kAutocastAttrName,
        readLiteral(b.getContext(), "as_scalar_type", *dtype));
  if (std::optional<JsonView> names = signature.find("parameters"))
    callSpec["parameters"] = names->getValue();
  if (document.hasFailed())
    return failure();
  return callSpec;
}

/// Adds the function for `source`, and returns its call spec.
static FailureOr<json::Object>
importFunction(const ExportedProgram &source, GlobalTable &globals,
               ModuleClasses &classes, func::FuncOp function, bool onlyChecks,
               const json::Object *main) {
  JsonDocument document(source.json, "the exported program", function.getLoc());
  int64_t major = document.getRoot()["schema_version"]["major"].getInt();
  if (major != kSchemaMajorVersion) {
    document.emitError(function.getLoc())
        << "the program has version " << major << " of PyTorch's export "
        << "schema, but QDQ reads version " << kSchemaMajorVersion;
    return failure();
  }
  readModuleClasses(document.getRoot()["graph_module"], classes);
  return FunctionImporter(source, document, globals, function, onlyChecks)
      .run(main);
}

static Attribute getClassesAttr(Builder &b, const ModuleClasses &classes) {
  std::map<StringRef, SmallVector<StringRef>> paths;
  for (const auto &[path, name] : classes)
    if (!name.empty())
      paths[name].push_back(path);
  NamedAttrList entries;
  for (const auto &[name, each] : paths)
    entries.append(name, b.getStrArrayAttr(each));
  return entries.getDictionary(b.getContext());
}

static FailureOr<Program> importModule(ArrayRef<ExportedProgram> programs,
                                       Location loc, bool onlyChecks) {
  MLIRContext *context = loc.getContext();
  context->loadDialect<aten::AtenDialect, arith::ArithDialect,
                       cf::ControlFlowDialect, func::FuncDialect,
                       math::MathDialect, scf::SCFDialect,
                       tensor::TensorDialect>();
  Program program{ModuleOp::create(loc), {}};
  auto b = ImplicitLocOpBuilder::atBlockEnd(loc, program.module->getBody());

  // The functions come first, so that a weight cannot take one's name.
  SmallVector<func::FuncOp> functions;
  for (size_t index : llvm::seq(programs.size())) {
    std::string name = index ? "forward_" + std::to_string(index) : "forward";
    functions.push_back(
        func::FuncOp::create(b, name, b.getFunctionType({}, {})));
    if (index)
      functions.back()->setDiscardableAttr(kVariantOfAttrName,
                                           SymbolRefAttr::get(functions[0]));
  }

  GlobalTable globals(program);
  ModuleClasses classes;
  std::optional<json::Object> main;
  for (auto [source, function] : llvm::zip_equal(programs, functions)) {
    FailureOr<json::Object> callSpec =
        importFunction(source, globals, classes, function, onlyChecks,
                       main ? &*main : nullptr);
    if (failed(callSpec))
      return failure();
    if (!main) {
      main = *callSpec;
      std::string text =
          llvm::formatv("{0}", json::Value(std::move(*callSpec)));
      (*program.module)->setAttr(kCallSpecAttrName, b.getStringAttr(text));
    } else if (!onlyChecks && *callSpec != *main) {
      // A variant that returns another structure cannot stand in.
      function.erase();
    }
  }
  if (!classes.empty())
    (*program.module)->setAttr(kClassesAttrName, getClassesAttr(b, classes));
  if (failed(importTrainingOps(*program.module)) ||
      failed(expandScans(*program.module)))
    return failure();
  // PyTorch runs an op whose result is not used, and so meets its faults.
  if (!onlyChecks) {
    if (failed(expandRecurrentLayers(*program.module)))
      return failure();
    program.eraseUnusedWeights();
  }
  if (failed(verify(*program.module)))
    return failure();
  return program;
}

FailureOr<Program> qdq::importPrograms(ArrayRef<ExportedProgram> programs,
                                       Location loc) {
  return importModule(programs, loc, /*onlyChecks=*/false);
}

FailureOr<OwningOpRef<ModuleOp>>
qdq::importForChecking(const ExportedProgram &program, Location loc) {
  return importForChecking(ArrayRef(program), loc);
}

FailureOr<OwningOpRef<ModuleOp>>
qdq::importForChecking(ArrayRef<ExportedProgram> programs, Location loc) {
  FailureOr<Program> imported =
      importModule(programs, loc, /*onlyChecks=*/true);
  if (failed(imported))
    return failure();
  return std::move(imported->module);
}
