//===- JsonMutator.h - Changes that leave JSON well formed ------*- C++ -*-===//

#ifndef QDQ_TEST_FUZZ_JSONMUTATOR_H
#define QDQ_TEST_FUZZ_JSONMUTATOR_H

#include <optional>
#include <string>
#include <string_view>

namespace mlir::qdq {

/// Replaces, copies or removes one value. Nothing if `text` is no JSON.
std::optional<std::string> mutateJson(std::string_view text, unsigned seed);

} // namespace mlir::qdq

#endif // QDQ_TEST_FUZZ_JSONMUTATOR_H
