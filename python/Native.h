//===- Native.h - What the parts of the extension share ---------*- C++ -*-===//

#ifndef QDQ_PYTHON_NATIVE_H
#define QDQ_PYTHON_NATIVE_H

#include "qdq-c/Compiler.h"
#include "qdq-c/Cuda.h"

#include <nanobind/nanobind.h>

#include <exception>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

namespace nb = nanobind;

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T *)>;

/// A `QdqStringCallback` for a vector of strings.
inline void appendText(const char *text, size_t size, void *into) {
  static_cast<std::vector<std::string> *>(into)->emplace_back(text, size);
}

inline void *toPointer(uintptr_t address) {
  return reinterpret_cast<void *>(address); // NOLINT(performance-no-int-to-ptr)
}

/// An address, a dtype and the sizes. DLPack costs more than a small kernel.
using View = std::tuple<uintptr_t, int, std::vector<int64_t>>;

inline QdqTensor borrow(const View &view, const char *name = "") {
  const auto &[address, dtype, shape] = view;
  return {name, static_cast<QdqDType>(dtype), shape.size(), shape.data(),
          toPointer(address)};
}

struct Artifact {
  explicit Artifact(QdqArtifact *artifact)
      : handle(artifact, qdqArtifactDestroy) {}

  Owned<QdqArtifact> handle;
};

/// What Python raised while the runtime was calling it.
inline thread_local std::exception_ptr raisedByHook;

/// PyTorch's streams and allocator, or null.
const QdqCudaHooks *getHooks(bool sharesGpus);
/// The tensor of bytes that those hooks lent as `memory`.
nb::object getBuffer(void *memory);

/// Takes `error`, and raises its cause in Python, or else a `QDQError`.
inline void check(QdqError *error) {
  Owned<QdqError> owned(error, qdqErrorDestroy);
  if (raisedByHook)
    std::rethrow_exception(std::exchange(raisedByHook, nullptr));
  if (!error)
    return;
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

nb::class_<Artifact> defineArtifact(nb::module_ &module);
void defineCompiler(nb::module_ &module, nb::class_<Artifact> artifact);
void definePt2(nb::module_ &module);
void defineTraining(nb::module_ &module);

#endif // QDQ_PYTHON_NATIVE_H
