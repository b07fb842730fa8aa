//===- Manifest.cpp - A signature as JSON ---------------------------------===//

#include "Manifest.h"

using namespace qdqrt;

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the
// JSON library finds these by name and namespace.
namespace qdqrt {
NLOHMANN_JSON_SERIALIZE_ENUM(Role, {{Role::None, nullptr},
                                    {Role::Tokens, "tokens"},
                                    {Role::Positions, "positions"},
                                    {Role::Mask, "mask"},
                                    {Role::Logits, "logits"},
                                    {Role::Context, "context"}})

void to_json(Json &json, const NamedType &tensor) {
  json = {{"name", tensor.name},
          {"dtype", getStoredName(tensor.type.dtype)},
          {"shape", tensor.type.shape}};
  if (tensor.device != kHost)
    json["device"] = tensor.device;
}

void from_json(const Json &json, NamedType &tensor) {
  json.at("name").get_to(tensor.name);
  tensor.type.shape = readIntegers(json.at("shape"));
  tensor.type.dtype = parseStoredName(json.at("dtype").get<std::string>());
  tensor.device = readInteger<int>(json.value("device", Json(kHost)));
}

void to_json(Json &json, const Port &port) {
  to_json(json, static_cast<const NamedType &>(port));
  if (port.role != Role::None)
    json["role"] = port.role;
  if (!port.state.empty())
    json["state"] = port.state;
}

void from_json(const Json &json, Port &port) {
  from_json(json, static_cast<NamedType &>(port));
  port.role = json.value("role", Role::None);
  port.state = json.value("state", "");
}

void to_json(Json &json, const StateType &state) {
  to_json(json, static_cast<const NamedType &>(state));
  json["growingAxis"] = state.growingAxis;
}

void from_json(const Json &json, StateType &state) {
  from_json(json, static_cast<NamedType &>(state));
  state.growingAxis = readInteger<int>(json.at("growingAxis"));
}

void to_json(Json &json, const CudaNeeds &needs) {
  json = {{"arch", needs.arch}, {"devices", needs.devices}};
}

void from_json(const Json &json, CudaNeeds &needs) {
  needs.arch = readInteger<int>(json.at("arch"));
  for (const Json &device : json.at("devices"))
    needs.devices.push_back(readInteger<int>(device));
}

void to_json(Json &json, const Entry &entry) {
  json = {{"symbol", entry.symbol},
          {"function", entry.function},
          {"inputs", entry.inputs},
          {"outputs", entry.outputs}};
  if (entry.hasIndependentSamples)
    json["hasIndependentSamples"] = true;
}

void from_json(const Json &json, Entry &entry) {
  json.at("symbol").get_to(entry.symbol);
  json.at("function").get_to(entry.function);
  json.at("inputs").get_to(entry.inputs);
  json.at("outputs").get_to(entry.outputs);
  entry.hasIndependentSamples = json.value("hasIndependentSamples", false);
}

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fallback, name, call)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature, entries, state, weights,
                                   fallbacks, unusedInputs, callSpec)
} // namespace qdqrt
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

Role qdqrt::parseRole(std::string_view name) { return Json(name); }

void qdqrt::writeSignature(const Signature &signature, Json &manifest) {
  manifest["signature"] = signature;
  if (!signature.cuda.devices.empty())
    manifest["cuda"] = signature.cuda;
}

/// Before version 3, a step of generation was known by the names of its inputs.
static void declareStep(Json &entry, Json &state) {
  Json &inputs = entry.at("inputs"), &outputs = entry.at("outputs");
  if (inputs.empty() || outputs.empty() ||
      inputs.at(0).at("name") != "step_ids")
    return;
  const std::map<std::string, Role> roles = {
      {"step_ids", Role::Tokens},
      {"step_positions", Role::Positions},
      {"step_mask", Role::Mask}};
  for (Json &input : inputs) {
    auto role = roles.find(input.at("name"));
    if (role == roles.end())
      input["state"] = input.at("name");
    else
      input["role"] = role->second;
  }
  outputs.at(0)["role"] = Role::Logits;
  state = Json::array();
  for (size_t number = 1; number < outputs.size(); ++number) {
    Json tensor = outputs.at(number);
    tensor["name"] = outputs.at(number)["state"] =
        "step_cache[" + std::to_string(number - 1) + "]";
    tensor["growingAxis"] = 2;
    tensor.at("shape").at(0) = tensor.at("shape").at(2) = kDynamicSize;
    state.push_back(tensor);
  }
}

static void upgradeToVersion3(Json &signature) {
  Json state = Json::array();
  for (Json &entry : signature.at("entries")) {
    // There was one function, whose entry came first.
    entry["function"] = Json(signature.at("entries").at(0).at("symbol"));
    declareStep(entry, state);
  }
  signature["state"] = state;
}

Signature qdqrt::readSignature(const Json &manifest, int version) {
  Json stored = manifest.at("signature");
  if (version < 3)
    upgradeToVersion3(stored);
  Signature signature = stored;
  signature.cuda = manifest.value("cuda", CudaNeeds());
  return signature;
}
