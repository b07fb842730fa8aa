//===- Error.h - How the runtime fails --------------------------*- C++ -*-===//

#ifndef QDQ_RUNTIME_ERROR_H
#define QDQ_RUNTIME_ERROR_H

#include <sstream>
#include <stdexcept>

namespace qdqrt {

/// The runtime throws, because that also unwinds generated code. The C API and
/// the compiler catch at their borders.
class Error : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn]] void fail(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error(message.str());
}

} // namespace qdqrt

#endif // QDQ_RUNTIME_ERROR_H
