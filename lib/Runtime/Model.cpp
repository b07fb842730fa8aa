//===- Model.cpp - Loading a model and checking its inputs ----------------===//

#include "qdq/Runtime/Model.h"
#include "Call.h"

#include <algorithm>

using namespace qdqrt;

Model::Model(const Artifact &artifact, const RunOptions &options)
    : Model(artifact, chooseInstructionSet(), options) {}

Model::Model(const Artifact &artifact, InstructionSet isa,
             const RunOptions &options)
    : Model(artifact.getSignature(), artifact.getFile(getLibraryName(isa)),
            parseSafetensors(artifact.getFile(kWeightsFile), kWeightsFile), isa,
            options) {}

Model::Model(const Signature &signature, const Bytes &library,
             const TensorMap &weights, InstructionSet isa,
             const RunOptions &options)
    : state(std::make_unique<ModelState>(signature, library)), isa(isa) {
  for (const auto &[name, type] : signature.weights) {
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
  for (const auto &[name, type] : entry.inputs)
    list += (list.empty() ? "'" : ", '") + name + "' (" + type.str() + ")";
  return list.empty() ? "no inputs" : list;
}

/// Orders the inputs for `entry`. If they do not fit, returns why.
static std::string bindInputs(const Entry &entry, const TensorMap &inputs,
                              std::vector<const Tensor *> &bound) {
  for (const auto &[name, type] : entry.inputs) {
    auto input = inputs.find(name);
    if (input == inputs.end())
      return "input '" + name + "' is missing; the model takes " +
             listInputs(entry);
    if (!type.admits(input->second.type))
      return "input '" + name + "' must be " + type.str() + ", but is " +
             input->second.type.str();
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

/// The type of one of an entry's `count` inputs and outputs.
static const TensorType &getTensorType(const Entry &entry, size_t number,
                                       size_t count) {
  size_t numInputs = entry.inputs.size(),
         expected = numInputs + entry.outputs.size();
  if (count != expected)
    fail("the code takes and gives ", expected, " tensors, but got ", count);
  return (number < numInputs ? entry.inputs[number]
                             : entry.outputs[number - numInputs])
      .type;
}

void Model::runInto(const std::vector<int64_t> &sizes,
                    const std::vector<void *> &data,
                    const RunOptions &options) const {
  std::vector<Tensor> tensors;
  for (void *memory : data) {
    TensorType type = getTensorType(state->signature.entries.at(0),
                                    tensors.size(), data.size());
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
  std::vector<const Tensor *> inputs;
  std::vector<Tensor> outputs;
  if (tensors.empty())
    fail("the code needs tensors, but got none");
  for (const Tensor &tensor : tensors) {
    size_t number = &tensor - tensors.data();
    const TensorType &type = getTensorType(entry, number, tensors.size());
    if (!type.admits(tensor.type))
      fail("tensor ", number, " must be ", type.str(), ", but is ",
           tensor.type.str());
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

  // The first entry is the most general, so its objection is the one to give.
  std::string firstObjection;
  for (const Entry &entry : signature.entries) {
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
