//===- Training.cpp - Plans and kernels, for Python -----------------------===//

#include "qdq-c/Training.h"
#include "Native.h"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace {
struct Kernel {
  Kernel(QdqKernelKind kind, const nb::bytes &format, int dtype,
         const std::vector<int64_t> &block, bool symmetric) {
    QdqKernelOptions options = {
        kind,         format.c_str(), static_cast<QdqDType>(dtype),
        block.size(), block.data(),   symmetric};
    QdqKernel *kernel = nullptr;
    check(withoutGIL([&] { return qdqKernelCreate(&options, &kernel); }));
    handle.reset(kernel);
  }

  /// Takes addresses, since DLPack would cost more than a small kernel does.
  void run(const std::vector<int64_t> &shape,
           const std::vector<uintptr_t> &addresses, int numThreads) const {
    std::vector<void *> data;
    data.reserve(addresses.size());
    for (uintptr_t address : addresses) {
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      data.push_back(reinterpret_cast<void *>(address));
    }
    QdqRunOptions options = {numThreads, nullptr, nullptr};
    check(withoutGIL([&] {
      return qdqKernelRun(handle.get(), shape.data(), data.data(), data.size(),
                          &options);
    }));
  }

  Owned<QdqKernel> handle{nullptr, qdqKernelDestroy};
};
} // namespace

/// Returns the plan and the warnings.
static std::pair<std::string, std::vector<std::string>>
planTraining(const std::vector<std::string> &graphs, const nb::bytes &recipe) {
  std::vector<QdqExportedProgram> programs;
  programs.reserve(graphs.size());
  for (const std::string &graph : graphs)
    programs.push_back({graph.c_str(), nullptr, 0, false});
  std::vector<std::string> plan, warnings;
  check(qdqPlanTraining(programs.data(), programs.size(), recipe.c_str(),
                        appendText, &plan, appendText, &warnings));
  return {plan.at(0), warnings};
}

static std::pair<int64_t, int64_t> getCodeRange(const nb::bytes &format) {
  std::pair<int64_t, int64_t> range;
  check(qdqFormatGetCodeRange(format.c_str(), &range.first, &range.second));
  return range;
}

void defineTraining(nb::module_ &module) {
  // Kernels last as long as PyTorch's operators, which outlive the interpreter.
  nb::set_leak_warnings(false);
  module.def("plan_training", planTraining);
  module.def("code_range", getCodeRange);

  nb::enum_<QdqKernelKind>(module, "KernelKind")
      .value("FAKE_QUANT", QdqKernelFakeQuant)
      .value("FAKE_QUANT_WITH_MASK", QdqKernelFakeQuantWithMask)
      .value("MASK_GRADIENT", QdqKernelMaskGradient)
      .value("GRADIENT", QdqKernelGradient)
      .value("GRADIENT_WITH_SCALE", QdqKernelGradientWithScale)
      .value("FIND_RANGE", QdqKernelFindRange)
      .value("OBSERVE", QdqKernelObserve);

  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<QdqKernelKind, const nb::bytes &, int,
                    const std::vector<int64_t> &, bool>())
      .def("run", &Kernel::run);
}
