//===- JsonView.cpp - Reading JSON that may be malformed ------------------===//

#include "qdq/Program/JsonView.h"
#include "qdq/Program/RuntimeTypes.h"
#include "qdq/Runtime/JsonLimits.h"

using namespace mlir;
using namespace mlir::qdq;
namespace json = llvm::json;

JsonDocument::JsonDocument(StringRef text, StringRef what, Location loc)
    : what(what), loc(loc) {
  failed = mlir::failed(callRuntime(
      loc, [&] { qdqrt::checkJsonLimits(text, what, qdqrt::kProgramLimits); }));
  if (failed)
    return;
  if (llvm::Error error = json::parse(text).moveInto(root))
    emitError(loc) << what << " is not valid JSON: "
                   << llvm::toString(std::move(error));
}

JsonView JsonDocument::getRoot() { return {*this, &root, ""}; }

InFlightDiagnostic JsonDocument::emitError(Location at) {
  InFlightDiagnostic error = mlir::emitError(at);
  if (std::exchange(failed, true))
    error.abandon();
  return error;
}

JsonView::JsonView(JsonDocument &document, const json::Value *value,
                   std::string path)
    : document(&document), value(value), path(std::move(path)) {
  static const json::Value null = nullptr;
  if (!value)
    this->value = &null;
}

void JsonView::reject(const Twine &expected) const {
  document->emitError(document->loc)
      << document->what << " is malformed: expected " << expected << " at '"
      << path << "'";
}

template <typename T>
T JsonView::require(std::optional<T> read, StringRef expected) const {
  if (!read)
    reject(expected);
  return read.value_or(T());
}

JsonView JsonView::operator[](StringRef key) const {
  const json::Object *object = value->getAsObject();
  const json::Value *member = object ? object->get(key) : nullptr;
  if (!member)
    reject("the key '" + key + "'");
  return {*document, member, (path + "/" + key).str()};
}

JsonView JsonView::operator[](size_t index) const {
  const json::Array *array = value->getAsArray();
  bool exists = array && index < array->size();
  if (!exists)
    reject("item " + Twine(index));
  return {*document, exists ? &(*array)[index] : nullptr,
          path + "/" + std::to_string(index)};
}

std::optional<JsonView> JsonView::find(StringRef key) const {
  const json::Object *object = value->getAsObject();
  const json::Value *member = object ? object->get(key) : nullptr;
  if (!member || member->getAsNull())
    return std::nullopt;
  return (*this)[key];
}

std::pair<StringRef, JsonView> JsonView::getCase() const {
  std::vector<StringRef> keys = getKeys();
  if (keys.size() == 1)
    return {keys[0], (*this)[keys[0]]};
  reject("an object with one key");
  return {"", *this};
}

std::vector<JsonView> JsonView::getItems() const {
  std::vector<JsonView> items;
  if (const json::Array *array = value->getAsArray())
    for (size_t index = 0; index < array->size(); ++index)
      items.push_back((*this)[index]);
  else
    reject("a list");
  return items;
}

std::vector<StringRef> JsonView::getKeys() const {
  std::vector<StringRef> keys;
  if (const json::Object *object = value->getAsObject())
    llvm::append_range(keys, llvm::make_first_range(*object));
  else
    reject("an object");
  llvm::sort(keys);
  return keys;
}

StringRef JsonView::getString() const {
  return require(value->getAsString(), "a string");
}

int64_t JsonView::getInt() const {
  return require(value->getAsInteger(), "an integer");
}

bool JsonView::getBool() const {
  return require(value->getAsBoolean(), "true or false");
}

double JsonView::getFloat() const {
  std::optional<StringRef> text = value->getAsString();
  if (text == "NaN")
    return std::numeric_limits<double>::quiet_NaN();
  if (text == "Infinity" || text == "-Infinity")
    return (text == "Infinity" ? 1 : -1) *
           std::numeric_limits<double>::infinity();
  return require(value->getAsNumber(), "a number");
}
