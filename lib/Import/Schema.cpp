//===- Schema.cpp - The small records of the export schema ----------------===//

#include "Schema.h"
#include "qdq/Import/Importer.h"
#include "qdq/Program/RuntimeTypes.h"

#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::qdq;
using qdqrt::DType;

DType qdq::readDType(const JsonView &number) {
  constexpr std::pair<int64_t, DType> kScalarTypes[] = {
      {1, DType::U8},    {2, DType::I8},   {3, DType::I16}, {4, DType::I32},
      {5, DType::I64},   {6, DType::F16},  {7, DType::F32}, {8, DType::F64},
      {12, DType::Bool}, {13, DType::BF16}};
  for (auto [known, dtype] : kScalarTypes)
    if (known == number.getInt())
      return dtype;
  number.reject("a dtype that QDQ has (not complex, float8, or unsigned beyond "
                "8 bits)");
  return DType::F32;
}

DeviceKind qdq::readDeviceKind(const JsonView &name) {
  std::optional<DeviceKind> kind = symbolizeDeviceKind(name.getString());
  if (!kind)
    name.reject("cpu, cuda or meta, not '" + name.getString() + "',");
  return kind.value_or(DeviceKind::CPU);
}

DeviceAttr qdq::readDevice(MLIRContext *context, const JsonView &device) {
  DeviceKind kind = readDeviceKind(device["type"]);
  std::optional<JsonView> index = device.find("index");
  int64_t ordinal = index && kind == DeviceKind::CUDA ? index->getInt() : 0;
  if (!llvm::isUInt<31>(ordinal))
    device.reject("a device ordinal");
  return DeviceAttr::get(context, kind, ordinal);
}

RankedTensorType qdq::readTensorType(MLIRContext *context,
                                     const JsonView &meta) {
  constexpr int64_t kStridedLayout = 7;
  if (meta["layout"].getInt() != kStridedLayout)
    meta.reject("a dense tensor, not a sparse one,");
  SmallVector<int64_t> shape;
  for (const JsonView &size : meta["sizes"].getItems()) {
    std::optional<JsonView> literal = size.find("as_int");
    if (literal && literal->getInt() < 0)
      size.reject("a size that is not negative");
    shape.push_back(literal ? std::max<int64_t>(literal->getInt(), 0)
                            : ShapedType::kDynamic);
  }
  return RankedTensorType::get(
      shape, getElementType(context, readDType(meta["dtype"])));
}

/// Names an enum's value as an attribute of the `torch` module.
static Attribute readEnum(Builder &b, const JsonView &number,
                          ArrayRef<std::pair<int64_t, StringRef>> names) {
  for (auto [known, name] : names)
    if (known == number.getInt())
      return b.getStringAttr(name);
  number.reject("a dense layout or memory format");
  return {};
}

Attribute qdq::readLiteral(MLIRContext *context, StringRef tag,
                           const JsonView &payload) {
  Builder b(context);
  if (tag == "as_int")
    return b.getI64IntegerAttr(payload.getInt());
  if (tag == "as_float")
    return b.getF64FloatAttr(payload.getFloat());
  if (tag == "as_bool")
    return b.getBoolAttr(payload.getBool());
  if (tag == "as_string")
    return b.getStringAttr(payload.getString());
  if (tag == "as_scalar_type")
    return TypeAttr::get(getElementType(context, readDType(payload)));
  if (tag == "as_device")
    return readDevice(context, payload);
  if (tag == "as_layout")
    return readEnum(b, payload, {{7, "strided"}});
  if (tag == "as_memory_format")
    return readEnum(b, payload,
                    {{1, "contiguous_format"},
                     {2, "channels_last"},
                     {3, "channels_last_3d"},
                     {4, "preserve_format"}});
  return {};
}

llvm::StringSet<> qdq::readAmbiguousPaths(const JsonView &graphModule) {
  llvm::StringSet<> paths;
  for (const JsonView &module : graphModule["module_call_graph"].getItems())
    if (std::optional<JsonView> path = module.find("fqn");
        path && path->getString().find_first_of(",;") != StringRef::npos)
      paths.insert(path->getString());
  return paths;
}

Location qdq::readLocation(const JsonView &node, Location fallback,
                           const llvm::StringSet<> &ambiguousPaths) {
  auto getMetadata = [&](StringRef key) {
    std::optional<JsonView> text = node["metadata"].find(key);
    return text ? text->getString() : StringRef();
  };

  // The innermost frame that is not PyTorch's own.
  Location loc = fallback;
  for (StringRef frame : llvm::split(getMetadata("stack_trace"), '\n')) {
    frame = frame.ltrim();
    if (!frame.consume_front("File \""))
      continue;
    auto [file, rest] = frame.split("\", line ");
    bool isTorch = file.contains("/torch/") || file.starts_with("torch/");
    if (unsigned line = 0; !isTorch && !rest.consumeInteger(10, line))
      loc = FileLineColLoc::get(fallback.getContext(), file, line, 1);
  }

  // Entries are `key,path,class`, from the root module inwards.
  StringRef stack = getMetadata("nn_module_stack").rsplit(',').first;
  StringRef path = stack.rsplit(',').second;
  for (StringRef each : ambiguousPaths.keys())
    if (each.size() > path.size() && stack.ends_with(("," + each).str()))
      path = stack.take_back(each.size());
  if (path.empty() || path.starts_with("_empty_nn_module_stack"))
    return loc;
  return NameLoc::get(StringAttr::get(loc.getContext(), path), loc);
}

static void readClassesOfNodes(const JsonView &graph, ModuleClasses &classes) {
  for (const JsonView &node : graph["nodes"].getItems()) {
    if (std::optional<JsonView> stack =
            node["metadata"].find("nn_module_stack"))
      for (StringRef entry : llvm::split(stack->getString(), ';')) {
        auto [path, name] = entry.split(',').second.split(',');
        classes.try_emplace(path.str(), name.substr(name.rfind('.') + 1));
      }
    if (node["target"].getString().starts_with("torch.ops.higher_order."))
      for (const JsonView &input : node["inputs"].getItems())
        if (std::optional<JsonView> nested = input["arg"].find("as_graph"))
          readClassesOfNodes((*nested)["graph"], classes);
  }
}

void qdq::readModuleClasses(const JsonView &graphModule,
                            ModuleClasses &classes) {
  std::optional<JsonView> listed =
      graphModule["module_call_graph"][0]["signature"].find("classes");
  if (!listed)
    return readClassesOfNodes(graphModule["graph"], classes);
  for (StringRef path : listed->getKeys())
    classes.try_emplace(path.str(), (*listed)[path].getString());
}

/// What Python writes in brackets to reach each child of a `TreeSpec` node.
static std::vector<std::string> readChildKeys(const JsonView &node,
                                              Location loc) {
  std::vector<std::string> keys;
  for (size_t index : llvm::seq(node["children_spec"].getItems().size()))
    keys.push_back(std::to_string(index));
  // A mapping lists its keys, as JSON inside the JSON.
  std::optional<StringRef> text = node["context"].getValue().getAsString();
  if (!text || !text->starts_with("["))
    return keys;
  JsonDocument context(*text, "the list of keys of an input", loc);
  for (auto [key, item] : llvm::zip(keys, context.getRoot().getItems())) {
    if (std::optional<int64_t> number = item.getValue().getAsInteger())
      key = std::to_string(*number);
    else
      key = item.getValue().getAsString().value_or(key).str();
  }
  return keys;
}

static void collectLeaves(const JsonView &node, const InputLeaf &reached,
                          std::vector<InputLeaf> &leaves, Location loc) {
  if (!node.find("type"))
    return leaves.push_back(reached);
  for (auto [key, child] :
       llvm::zip(readChildKeys(node, loc), node["children_spec"].getItems())) {
    InputLeaf inner = reached;
    inner.name += "[" + key + "]";
    inner.path.push_back(key);
    collectLeaves(child, inner, leaves, loc);
  }
}

FailureOr<std::vector<InputLeaf>>
qdq::readInputLeaves(const JsonView &signature, Location loc) {
  // The tree is a pair of the positional and the keyword arguments.
  JsonDocument spec(signature["in_spec"].getString(),
                    "the structure of the inputs", loc);
  std::vector<InputLeaf> leaves;
  size_t position = 0;
  for (const JsonView &group : spec.getRoot()[1]["children_spec"].getItems()) {
    for (const JsonView &argument : group["children_spec"].getItems()) {
      std::string name =
          signature["forward_arg_names"][position++].getString().str();
      collectLeaves(argument, {name, {name}}, leaves, loc);
    }
  }
  if (spec.hasFailed())
    return failure();
  return leaves;
}
