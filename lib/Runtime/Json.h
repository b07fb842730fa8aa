//===- Json.h - JSON from untrusted files -----------------------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_JSON_H
#define QDQ_LIB_RUNTIME_JSON_H

#include "qdq/Runtime/Error.h"

#include <nlohmann/json.hpp>

namespace qdqrt {

using Json = nlohmann::json;

/// Parses JSON, but no deeper than copying and printing it can recurse.
inline Json parseJson(std::string_view text) {
  return Json::parse(text, [](int depth, Json::parse_event_t, Json &) {
    constexpr int kMaxDepth = 64;
    if (depth > kMaxDepth)
      fail("the JSON nests deeper than ", kMaxDepth, " levels");
    return true;
  });
}

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_JSON_H
