//===- Model.cpp - Loading a model and checking its inputs ----------------===//

#include "qdq/Runtime/Model.h"
#include "Call.h"

#include <algorithm>

using namespace qdqrt;

Model::Model(const Artifact &artifact, const RunOptions &options)
    : Model(artifact, chooseInstructionSet(), options) {}

Model::Model(const Artifact &artifact, InstructionSet isa,
             const RunOptions &options)
    : Model(artifact.getSignature(), artifact.getFiles(),
            parseSafetensors(artifact.getFile(kWeightsFile), kWeightsFile), isa,
            options) {}

Model::Model(const Signature &signature, const Bytes &library,
             const TensorMap &weights, InstructionSet isa,
             const RunOptions &options)
    : Model(signature, FileMap{{getLibraryName(isa), library}}, weights, isa,
            options) {}

static const Bytes &getCode(const FileMap &code, const std::string &name) {
  auto file = code.find(name);
  if (file == code.end())
    fail("the artifact has no file '", name, "'");
  return file->second;
}

Model::Model(const Signature &signature, const FileMap &code,
             const TensorMap &weights, InstructionSet isa,
             const RunOptions &options)
    : state(std::make_unique<ModelState>(signature,
                                         getCode(code, getLibraryName(isa)))),
      isa(isa) {
  state->hooks = options.cuda;
  auto hopper = code.find(getPtxName("sm_90a"));
  for (int device : signature.cuda.devices)
    state->gpus.try_emplace(device, device, signature.cuda.arch,
                            getCode(code, signature.cuda.getFileName()).view(),
                            hopper == code.end() ? "" : hopper->second.view());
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
  entries.push_back({kInitializerSymbol, {}, {}});
  for (const Entry &entry : entries)
    state->entryPoints[entry.symbol] =
        state->library.getEntryPoint(entry.symbol);
  call(*state, entries.back(), {}, options);
}

Model::~Model() = default;

KernelDescription Model::describeKernel(Kernel kernel) const {
  return state->library.describeKernel(kernel);
}

static bool takesInput(const Signature &signature, const std::string &name) {
  for (const Entry &entry : signature.entries)
    for (const NamedType &input : entry.inputs)
      if (input.name == name)
        return true;
  const std::vector<std::string> &unused = signature.unusedInputs;
  return std::find(unused.begin(), unused.end(), name) != unused.end();
}

static std::string listInputs(const Entry &entry) {
  std::string list;
  for (const auto &[name, type, device] : entry.inputs)
    list += (list.empty() ? "'" : ", '") + name + "' (" + type.str() + ")";
  return list.empty() ? "no inputs" : list;
}

/// Orders the inputs for `entry`. If they do not fit, returns why.
static std::string bindInputs(const Entry &entry, const TensorMap &inputs,
                              std::vector<const Tensor *> &bound) {
  for (const auto &[name, type, device] : entry.inputs) {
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

void Model::runInto(const std::vector<int64_t> &sizes,
                    const std::vector<void *> &data,
                    const RunOptions &options) const {
  std::vector<Tensor> tensors;
  for (void *memory : data) {
    TensorType type =
        getTensor(state->signature.entries.at(0), tensors.size(), data.size())
            .type;
    for (size_t axis = 0; axis < type.shape.size(); ++axis)
      if (type.shape[axis] == kDynamicSize)
        type.shape[axis] = sizes.at(axis);
    tensors.push_back(Tensor::borrow(std::move(type), memory));
  }
  runInto(tensors, options);
}

void Model::runInto(const std::vector<Tensor> &tensors,
                    const RunOptions &options) const {
  const Entry &entry = state->signature.entries.at(0);
  if (tensors.empty())
    fail("the code needs tensors, but got none");
  std::vector<Tensor> placed = tensors, outputs;
  std::vector<const Tensor *> inputs;
  for (Tensor &tensor : placed) {
    size_t number = &tensor - placed.data();
    const NamedType &stated = getTensor(entry, number, placed.size());
    if (!stated.type.admits(tensor.type))
      fail("tensor ", number, " must be ", stated.type.str(), ", but is ",
           tensor.type.str());
    tensor.device = stated.device;
    if (number < entry.inputs.size())
      inputs.push_back(&tensor);
    else
      outputs.push_back(tensor);
  }
  call(*state, entry, inputs, options, std::move(outputs));
}

std::vector<Tensor> Model::run(const TensorMap &inputs,
                               const RunOptions &options) const {
  const Signature &signature = state->signature;
  for (const auto &[name, tensor] : inputs)
    if (!takesInput(signature, name))
      fail("there is no input '", name, "'; the model takes ",
           listInputs(signature.entries.at(0)));

  // The first entry that knows the inputs is the most general of those, so its
  // objection is the one to give.
  std::string firstObjection;
  auto isMeant = [&](const Entry &entry) {
    return std::any_of(
        entry.inputs.begin(), entry.inputs.end(),
        [&](const NamedType &input) { return inputs.count(input.name) != 0; });
  };
  bool isAnyMeant =
      std::any_of(signature.entries.begin(), signature.entries.end(), isMeant);
  for (const Entry &entry : signature.entries) {
    if (isAnyMeant && !entry.inputs.empty() && !isMeant(entry))
      continue;
    std::vector<const Tensor *> bound;
    std::string objection = bindInputs(entry, inputs, bound);
    try {
      if (objection.empty())
        return call(*state, entry, bound, options);
    } catch (const Rejection &rejection) {
      objection = rejection.what() + describeInputs(inputs);
    }
    if (firstObjection.empty())
      firstObjection = std::move(objection);
  }
  fail(firstObjection);
}
