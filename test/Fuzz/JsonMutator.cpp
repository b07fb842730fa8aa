//===- JsonMutator.cpp - Changes that leave JSON well formed --------------===//

#include "JsonMutator.h"

#include <nlohmann/json.hpp>

#include <random>

using Json = nlohmann::json;

extern "C" size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t maxSize);

namespace {
struct Node {
  Json *value, *parent;
  std::string key;
};

class Mutator {
public:
  Mutator(Json &root, unsigned seed) : random(seed) {
    nodes.push_back({&root, nullptr, ""});
    for (size_t next = 0; next < nodes.size(); ++next)
      if (Json *parent = nodes[next].value; parent->is_structured())
        for (const auto &item : parent->items())
          nodes.push_back({&item.value(), parent,
                           parent->is_array() ? nodes[next].key : item.key()});
  }

  void run();

private:
  template <typename List>
  const auto &pick(const List &list) {
    return list[random() % list.size()];
  }
  /// Most often a value under the same key, which then fits the schema.
  Json pickRelative(const Node &node);

  std::mt19937 random;
  std::vector<Node> nodes;
};
} // namespace

Json Mutator::pickRelative(const Node &node) {
  const Node *other = &pick(nodes);
  for (int tries = 0; tries < 300 && other->key != node.key; ++tries)
    other = &pick(nodes);
  return *other->value;
}

void Mutator::run() {
  static const Json oddities = Json::parse(
      R"([0, 1, -1, 2, 3, 7, -5, 2147483648, 4611686018427387904, 0.5, 1e300,
          9223372036854775807, -9223372036854775808, null, true, "", [], {}])");
  const Node &node = pick(nodes);
  Json &value = *node.value;
  unsigned choice = random() % 8;
  if (choice < 2 && value.is_string()) {
    auto text = value.get<std::string>();
    size_t size = text.size();
    text.resize(size + 16);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t *>(text.data()), size,
                                 text.size()));
    value = text;
  } else if (choice < 2 && value.is_array() && !value.empty()) {
    auto place = value.begin() + static_cast<int>(random() % value.size());
    choice == 0 ? value.erase(place) : value.insert(place, Json(pick(value)));
  } else if (choice == 2 && node.parent && node.parent->is_object()) {
    node.parent->erase(node.key);
  } else {
    value = choice < 5 ? pick(oddities) : pickRelative(node);
  }
}

std::optional<std::string> mlir::qdq::mutateJson(std::string_view text,
                                                 unsigned seed) {
  Json root = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (root.is_discarded())
    return std::nullopt;
  Mutator(root, seed).run();
  return root.dump(-1, ' ', false, Json::error_handler_t::ignore);
}
