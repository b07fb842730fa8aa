//===- Run.h - Tensors and fallbacks of one call ----------------*- C++ -*-===//

#ifndef QDQ_PYTHON_RUN_H
#define QDQ_PYTHON_RUN_H

#include "Native.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Arrays = std::map<std::string, Array>;

std::vector<QdqTensor> borrow(const Arrays &arrays);

/// A PyTorch tensor on the same memory, which `owner` keeps alive.
nb::object share(const QdqTensor &tensor, nb::handle owner);

/// The options of one call.
class Run {
public:
  Run(int numThreads, nb::callable fallback)
      : fallback(std::move(fallback)), options{numThreads, runFallback, this} {}

  /// `call` gets the options.
  template <typename Call>
  void operator()(Call call) {
    check(withoutGIL([&] { return call(&options); }));
  }

private:
  static bool runFallback(const char *call, const QdqTensor *inputs,
                          size_t numInputs, const QdqTensor *outputs,
                          size_t numOutputs, void *userData);

  nb::callable fallback;
  QdqRunOptions options;
};

#endif // QDQ_PYTHON_RUN_H
