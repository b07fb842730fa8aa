//===- Patterns.h - Regular expressions in recipes --------------*- C++ -*-===//

#ifndef QDQ_LIB_RECIPE_PATTERNS_H
#define QDQ_LIB_RECIPE_PATTERNS_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Regex.h"

#include <regex>

namespace mlir::qdq {

/// Of wide characters, because LLD holds a `std::regex` that aborts instead of
/// throwing, and the linker may pick that one.
inline std::wregex compilePattern(StringRef text) {
  // The library would let such a count overflow.
  if (llvm::Regex(R"([\{,][0-9]{10})").match(text))
    throw std::regex_error(std::regex_constants::error_complexity);
  // Only a back reference needs backtracking, which can take for ever.
  bool refersBack = llvm::any_of(StringRef("123456789"), [&](char digit) {
    return text.contains(std::string{'\\', digit});
  });
  return std::wregex(std::wstring(text.begin(), text.end()),
                     refersBack ? std::regex::ECMAScript
                                : std::regex_constants::__polynomial);
}

} // namespace mlir::qdq

#endif // QDQ_LIB_RECIPE_PATTERNS_H
