//===- JsonLimits.cpp - How much JSON a reader takes ----------------------===//

#include "qdq/Runtime/JsonLimits.h"
#include "qdq/Runtime/Error.h"

void qdqrt::checkJsonLimits(std::string_view text, std::string_view what,
                            const JsonLimits &limits) {
  if (text.size() > limits.numBytes)
    fail(what, " has more than ", limits.numBytes, " bytes");
  size_t depth = 0, numValues = 0, numObjects = 0;
  bool isInString = false;
  for (size_t index = 0; index < text.size(); ++index) {
    char c = text[index];
    index += c == '\\';
    isInString ^= c == '"';
    if (isInString)
      continue;
    bool opens = c == '[' || c == '{';
    depth += opens;
    depth -= depth > 0 && (c == ']' || c == '}');
    numValues += opens || c == ',';
    numObjects += c == '{';
    if (depth > limits.numLevels)
      fail(what, " nests deeper than ", limits.numLevels, " levels");
    if (numValues > limits.numValues)
      fail(what, " has more than ", limits.numValues, " values");
    if (numObjects > limits.numObjects)
      fail(what, " has more than ", limits.numObjects, " objects");
  }
}
