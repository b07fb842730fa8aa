//===- Native.h - What the parts of the extension share ---------*- C++ -*-===//

#ifndef QDQ_PYTHON_NATIVE_H
#define QDQ_PYTHON_NATIVE_H

#include "qdq-c/Compiler.h"

#include <nanobind/nanobind.h>

#include <memory>
#include <string>
#include <vector>

namespace nb = nanobind;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T *)>;

/// A `QdqStringCallback` for a vector of strings.
inline void appendText(const char *text, size_t size, void *into) {
  static_cast<std::vector<std::string> *>(into)->emplace_back(text, size);
}

/// Takes `error`, and raises it as a `QDQError`.
inline void check(QdqError *error) {
  if (!error)
    return;
  Owned<QdqError> owned(error, qdqErrorDestroy);
  std::string_view text = qdqErrorGetMessage(error);
  // A message may quote bytes of a damaged file.
  nb::object message =
      nb::bytes(text.data(), text.size()).attr("decode")("utf-8", "replace");
  PyErr_SetObject(nb::module_::import_("qdq.errors").attr("QDQError").ptr(),
                  message.ptr());
  throw nb::python_error();
}

/// Calls into the C API while other Python threads run.
template <typename Call>
QdqError *withoutGIL(Call call) {
  nb::gil_scoped_release release;
  return call();
}

void defineTraining(nb::module_ &module);

#endif // QDQ_PYTHON_NATIVE_H
