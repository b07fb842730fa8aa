//===- Model.cpp - Loading a model and checking its inputs ----------------===//

#include "qdq/Runtime/Model.h"
#include "Call.h"

#include <algorithm>
#include <cstdlib>

using namespace qdqrt;

const CpuTarget &qdqrt::chooseCpuTarget() {
  const char *name = std::getenv("QDQ_CPU");
  if (!name || !*name)
    return detectCpuTarget(nullptr);
  const CpuTarget *cap = findCpuTarget(name);
  if (!cap)
    fail("QDQ_CPU is '", name, "', but must be ", listCpuTargets());
  if (cap->architecture != getHostArchitecture())
    fail("QDQ_CPU is '", name, "', but this CPU is ",
         getName(getHostArchitecture()));
  return detectCpuTarget(cap);
}

bool qdqrt::passesSelfCheck(const Bytes &library) try {
  ModelState state({}, library);
  if (!state.library.has(kSelfCheckSymbol))
    return true;
  state.entryPoints[kSelfCheckSymbol] =
      state.library.getEntryPoint(kSelfCheckSymbol);
  call(state, {kSelfCheckSymbol, {}, {}, {}}, {}, {});
  return true;
} catch (const Rejection &) {
  return false;
}

bool qdqrt::hasGpu(int device) try {
  return Gpu::findCapability(device) >= getGpuTargets().front().capability;
} catch (const Error &) {
  return false;
}

/// An artifact may have been compiled for one CPU alone.
static const CpuTarget &chooseLibrary(const Artifact &artifact) {
  const CpuTarget &best = chooseCpuTarget();
  const FileMap &files = artifact.getFiles();
  std::string present;
  for (auto target = getCpuTargets().rbegin(); target != getCpuTargets().rend();
       ++target) {
    auto file = files.find(target->getLibraryName());
    if (file == files.end())
      continue;
    bool runs = best.includes(*target) && isTrusted(*target);
    if (runs && passesSelfCheck(file->second))
      return *target;
    present += (present.empty() ? "" : ", ") + file->first +
               (runs ? ", which failed its check" : "");
  }
  const char *host = getName(getHostArchitecture());
  fail("the artifact has no code for this CPU (", host, ", ", best.name,
       "), but ", present.empty() ? "none" : present,
       "; compile its model.mlirbc with quant-compile --target cpu:", host);
}

Model::Model(const Artifact &artifact, const RunOptions &options)
    : Model(artifact, chooseLibrary(artifact), options) {}

Model::Model(const Artifact &artifact, const CpuTarget &cpu,
             const RunOptions &options)
    : Model(artifact.getSignature(), artifact.getFiles(),
            parseSafetensors(artifact.getFile(kWeightsFile), kWeightsFile), cpu,
            options) {}

static const Bytes &getCode(const FileMap &code, const std::string &name) {
  auto file = code.find(name);
  if (file == code.end())
    fail("the artifact has no file '", name, "'");
  return file->second;
}

Model::Model(const Signature &signature, const FileMap &code,
             const TensorMap &weights, const CpuTarget &cpu,
             const RunOptions &options)
    : state(std::make_unique<ModelState>(signature,
                                         getCode(code, cpu.getLibraryName()))),
      cpu(cpu) {
  state->hooks = options.cuda;
  for (int device : signature.cuda.devices) {
    const GpuTarget &oldest = signature.cuda.getTarget();
    state->gpus.try_emplace(device, device, oldest,
                            getCode(code, oldest.getFileName()).view(), code);
  }
  for (const auto &[name, type, device] : signature.weights) {
    auto weight = weights.find(name);
    if (weight == weights.end())
      fail("the weight '", name, "' is missing");
    if (!type.admits(weight->second.type))
      fail("the weight '", name, "' must be ", type.str(), ", but is ",
           weight->second.type.str());
    state->weights.push_back(weight->second);
  }
  std::vector<Entry> entries = signature.entries;
  entries.push_back({kInitializerSymbol, {}, {}, {}});
  for (const Entry &entry : entries)
    state->entryPoints[entry.symbol] =
        state->library.getEntryPoint(entry.symbol);
  for (const char *symbol : kGenerationSymbols)
    if (state->library.has(symbol))
      state->entryPoints[symbol] = state->library.getEntryPoint(symbol);
  call(*state, entries.back(), {}, options);
  // Most have a packed copy by now, and are never read again.
  for (const Tensor &weight : state->weights)
    weight.bytes.evict();
}

Model::~Model() = default;

KernelDescription Model::describeKernel(Kernel kernel) const {
  return state->library.describeKernel(kernel);
}

using Entries = std::vector<const Entry *>;

static Entries findEntries(const Signature &signature,
                           const std::string &function) {
  Entries entries;
  for (const Entry &entry : signature.entries)
    if (entry.function == function)
      entries.push_back(&entry);
  return entries;
}

static bool takesInput(const Signature &signature, const Entries &entries,
                       const std::string &name) {
  for (const Entry *entry : entries)
    for (const Port &input : entry->inputs)
      if (input.name == name)
        return true;
  const std::vector<std::string> &unused = signature.unusedInputs;
  return std::find(unused.begin(), unused.end(), name) != unused.end();
}

static std::string listInputs(const Entry &entry) {
  std::string list;
  for (const Port &input : entry.inputs)
    list += (list.empty() ? "'" : ", '") + input.name + "' (" +
            input.type.str() + ")";
  return list.empty() ? "no inputs" : list;
}

/// Orders the inputs for `entry`. If they do not fit, returns why.
static std::string bindInputs(const Entry &entry, const TensorMap &inputs,
                              std::vector<const Tensor *> &bound) {
  for (const NamedType &port : entry.inputs) {
    const auto &[name, type, device] = port;
    auto input = inputs.find(name);
    if (input == inputs.end())
      return "input '" + name + "' is missing; the model takes " +
             listInputs(entry);
    if (!type.admits(input->second.type))
      return "input '" + name + "' must be " + type.str() + ", but is " +
             input->second.type.str();
    if (input->second.device != device && input->second.device != kHost)
      return "input '" + name + "' is on " + nameDevice(input->second.device) +
             ", but the compiled model reads it on " + nameDevice(device);
    bound.push_back(&input->second);
  }
  return {};
}

static std::string describeInputs(const TensorMap &inputs) {
  std::string text;
  for (const auto &[name, tensor] : inputs)
    text += (text.empty() ? "; given '" : ", '") + name + "' as " +
            tensor.type.str();
  return text;
}

/// One of an entry's `count` inputs and outputs.
static const NamedType &getTensor(const Entry &entry, size_t number,
                                  size_t count) {
  size_t numInputs = entry.inputs.size(),
         expected = numInputs + entry.outputs.size();
  if (count != expected)
    fail("the code takes and gives ", expected, " tensors, but got ", count);
  return number < numInputs ? entry.inputs[number]
                            : entry.outputs[number - numInputs];
}

/// `tensors` has the inputs and then the outputs, which lie where `entry` says.
static void callOn(ModelState &state, const Entry &entry,
                   std::vector<Tensor> tensors, const RunOptions &options) {
  if (tensors.empty())
    fail("the code needs tensors, but got none");
  std::vector<const Tensor *> inputs;
  std::vector<Tensor> outputs;
  inputs.reserve(entry.inputs.size());
  outputs.reserve(entry.outputs.size());
  for (Tensor &tensor : tensors) {
    size_t number = &tensor - tensors.data();
    const NamedType &stated = getTensor(entry, number, tensors.size());
    if (!stated.type.admits(tensor.type))
      fail("tensor ", number, " must be ", stated.type.str(), ", but is ",
           tensor.type.str());
    tensor.device = stated.device;
    if (number < entry.inputs.size())
      inputs.push_back(&tensor);
    else
      outputs.push_back(std::move(tensor));
  }
  callInPlace(state, entry, inputs, options, outputs, /*capacity=*/0);
}

void Model::runInto(const std::vector<int64_t> &sizes,
                    const std::vector<void *> &data,
                    const RunOptions &options) const {
  const Entry &entry = state->signature.entries.at(0);
  std::vector<Tensor> tensors;
  tensors.reserve(data.size());
  for (void *memory : data) {
    TensorType type = getTensor(entry, tensors.size(), data.size()).type;
    for (size_t axis = 0; axis < type.shape.size(); ++axis)
      if (type.shape[axis] == kDynamicSize)
        type.shape[axis] = sizes.at(axis);
    tensors.push_back(Tensor::borrow(std::move(type), memory));
  }
  callOn(*state, entry, std::move(tensors), options);
}

void Model::runInto(const std::vector<Tensor> &tensors,
                    const RunOptions &options) const {
  callOn(*state, state->signature.entries.at(0), tensors, options);
}

static std::vector<std::string> listFunctions(const Signature &signature) {
  std::vector<std::string> names;
  for (const Entry &entry : signature.entries)
    if (entry.symbol == entry.function)
      names.push_back(entry.function);
  return names;
}

std::vector<std::string> Model::findFunctions(const TensorMap &inputs) const {
  const Signature &signature = state->signature;
  std::vector<std::string> found;
  for (const std::string &function : listFunctions(signature)) {
    Entries entries = findEntries(signature, function);
    auto binds = [&](const Entry *entry) {
      std::vector<const Tensor *> bound;
      return bindInputs(*entry, inputs, bound).empty();
    };
    auto isTaken = [&](const auto &input) {
      return takesInput(signature, entries, input.first);
    };
    if (std::any_of(entries.begin(), entries.end(), binds) &&
        std::all_of(inputs.begin(), inputs.end(), isTaken))
      found.push_back(function);
  }
  return found;
}

static std::string quote(const std::vector<std::string> &names) {
  std::string list;
  for (const std::string &name : names)
    list += (list.empty() ? "'" : ", '") + name + "'";
  return list;
}

std::string Model::chooseFunction(const TensorMap &inputs) const {
  std::vector<std::string> all = listFunctions(state->signature);
  std::vector<std::string> fitting =
      all.size() == 1 ? all : findFunctions(inputs);
  if (fitting.empty())
    fail("none of the functions ", quote(all), " takes the inputs",
         describeInputs(inputs));
  if (fitting.size() > 1)
    fail("the functions ", quote(fitting),
         " all take these inputs; name the one to run");
  return fitting.front();
}

std::vector<Tensor> Model::run(const TensorMap &inputs,
                               const RunOptions &options) const {
  const Signature &signature = state->signature;
  Entries entries =
      findEntries(signature, options.function.empty() ? chooseFunction(inputs)
                                                      : options.function);
  if (entries.empty())
    fail("there is no function '", options.function, "'; the model has ",
         quote(listFunctions(signature)));
  for (const auto &[name, tensor] : inputs)
    if (!takesInput(signature, entries, name))
      fail("there is no input '", name, "'; the model takes ",
           listInputs(*entries.front()));

  // The first entry that knows the inputs is the most general of those, so its
  // objection is the one to give.
  std::string firstObjection;
  auto isMeant = [&](const Entry *entry) {
    return std::any_of(
        entry->inputs.begin(), entry->inputs.end(),
        [&](const Port &input) { return inputs.count(input.name) != 0; });
  };
  bool isAnyMeant = std::any_of(entries.begin(), entries.end(), isMeant);
  for (const Entry *entry : entries) {
    if (isAnyMeant && !entry->inputs.empty() && !isMeant(entry))
      continue;
    std::vector<const Tensor *> bound;
    std::string objection = bindInputs(*entry, inputs, bound);
    try {
      if (objection.empty())
        return callInParts(*state, *entry, bound, options);
    } catch (const Rejection &rejection) {
      objection = rejection.what() + describeInputs(inputs);
    }
    if (firstObjection.empty())
      firstObjection = std::move(objection);
  }
  fail(firstObjection);
}
