//===- Json.h - JSON from untrusted files -----------------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_JSON_H
#define QDQ_LIB_RUNTIME_JSON_H

#include "qdq/Runtime/Error.h"
#include "qdq/Runtime/JsonLimits.h"

#include <nlohmann/json.hpp>

namespace qdqrt {

using Json = nlohmann::json;

inline Json parseJson(std::string_view text, std::string_view what) {
  checkJsonLimits(text, what, kHeaderLimits);
  return Json::parse(text);
}

/// The library would turn 1.5 into 1, and 1e30 into anything.
template <typename Integer>
Integer readInteger(const Json &json) {
  if (!json.is_number_integer() || json != json.get<Integer>())
    fail(json, " is no valid size or position");
  return json.get<Integer>();
}

inline std::vector<int64_t> readIntegers(const Json &json) {
  std::vector<int64_t> values;
  for (const Json &item : json.get_ref<const Json::array_t &>())
    values.push_back(readInteger<int64_t>(item));
  return values;
}

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_JSON_H
