//===- JsonLimits.h - How much JSON a reader takes --------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_JSONLIMITS_H
#define QDQ_RUNTIME_JSONLIMITS_H

#include <string_view>

namespace qdqrt {

/// Parsers recurse for each level, and take far more memory than the text.
struct JsonLimits {
  size_t numBytes, numLevels, numValues, numObjects;
};

inline constexpr JsonLimits kHeaderLimits = {100'000'000, 64, 4'000'000,
                                             1'000'000};
inline constexpr JsonLimits kProgramLimits = {500'000'000, 256, 16'000'000,
                                              1'000'000};

/// Throws if `text` is beyond a limit. It takes one pass, and no memory.
void checkJsonLimits(std::string_view text, std::string_view what,
                     const JsonLimits &limits);

} // namespace qdqrt

#endif // QDQ_RUNTIME_JSONLIMITS_H
