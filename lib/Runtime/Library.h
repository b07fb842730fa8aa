//===- Library.h - A shared library loaded from memory ----------*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_LIBRARY_H
#define QDQ_LIB_RUNTIME_LIBRARY_H

#include "qdq/Runtime/Files.h"
#include "qdq/Runtime/Profile.h"

namespace qdqrt {

/// Loading from memory runs the very bytes that were checked. It also keeps the
/// loader from reusing old code when an artifact is saved again at one path.
class Library {
public:
  explicit Library(const Bytes &image);

  bool has(const std::string &symbol) const;
  EntryPoint getEntryPoint(const std::string &symbol) const;
  KernelDescription describeKernel(Kernel kernel) const;

private:
  // The loader knows the library by the descriptor, which so has to outlast it.
  std::unique_ptr<FILE, int (*)(FILE *)> file;
  std::unique_ptr<void, int (*)(void *)> handle;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_LIBRARY_H
