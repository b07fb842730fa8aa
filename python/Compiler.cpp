//===- Compiler.cpp - Compiling and comparing, for Python -----------------===//

#include "Run.h"
#include "qdq-c/Report.h"
#include "qdq-c/Training.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

/// The graph, its tensors, and whether its ranges are exact.
using Program = std::tuple<std::string, Arrays, bool>;

using OptionalText = std::optional<std::string>;

template <typename Text>
static const char *getText(const std::optional<Text> &text) {
  return text ? text->c_str() : nullptr;
}

/// Of the call of `Compiler.finish` on this thread.
static thread_local const nb::callable *progressReport = nullptr;

static void reportProgress(int64_t done, int64_t total) {
  nb::gil_scoped_acquire acquire;
  try {
    if (progressReport && !raisedByHook)
      (*progressReport)(done, total);
  } catch (const nb::python_error &) {
    raisedByHook = std::current_exception();
  }
}

namespace {
/// Holds the weights, which the C API only borrows.
struct Programs {
  explicit Programs(std::vector<Program> given) : sources(std::move(given)) {
    for (const auto &[json, arrays, hasExactRanges] : sources) {
      tensors.push_back(borrow(arrays));
      exported.push_back(
          {json.c_str(), tensors.back().data(), arrays.size(), hasExactRanges});
    }
  }

  std::vector<Program> sources;
  std::vector<std::vector<QdqTensor>> tensors;
  std::vector<QdqExportedProgram> exported;
};

struct Compiler {
  /// The last `numSteps` of `sources` are those of generation.
  Compiler(std::vector<Program> sources, size_t numSteps,
           const std::optional<nb::bytes> &recipe, const OptionalText &device,
           const OptionalText &autocast)
      : programs(std::move(sources)) {
    const std::vector<QdqExportedProgram> &exported = programs.exported;
    QdqCompilerOptions options = {getText(recipe), getText(device),
                                  getText(autocast)};
    size_t numCalls = exported.size() - numSteps;
    QdqCompiler *compiler = nullptr;
    check(qdqCompilerCreateWithSteps(
        exported.data(), numCalls, exported.data() + numCalls, numSteps,
        &options, appendText, &warnings, &compiler));
    handle.reset(compiler);
  }

  std::string describeLayers() const {
    std::vector<std::string> text;
    check(qdqCompilerDescribeLayers(handle.get(), appendText, &text));
    return text.at(0);
  }

  void calibrate(const Arrays &arrays, int numThreads,
                 nb::callable fallback) const {
    std::vector<QdqTensor> batch = borrow(arrays);
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqCompilerCalibrate(handle.get(), batch.data(), batch.size(),
                                  options);
    });
  }

  Artifact finish(const nb::callable &progress, int numThreads,
                  nb::callable fallback) const {
    progressReport = &progress;
    std::shared_ptr<void> forget(nullptr,
                                 [](void *) { progressReport = nullptr; });
    QdqArtifact *artifact = nullptr;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqCompilerFinishForHost(handle.get(), options, &artifact);
    });
    return Artifact(artifact);
  }

  /// `take` gets the name of each tensor, and a view that it has to copy.
  std::string planTraining(nb::callable take, int numThreads,
                           nb::callable fallback) const {
    auto forward = [](const QdqTensor *tensor, void *function) {
      nb::gil_scoped_acquire acquire;
      (*static_cast<nb::callable *>(function))(tensor->name,
                                               share(*tensor, nb::handle()));
    };
    std::vector<std::string> plan;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqCompilerPlanTraining(handle.get(), options, appendText, &plan,
                                     forward, &take);
    });
    return plan.at(0);
  }

  Programs programs;
  std::vector<std::string> warnings;
  Owned<QdqCompiler> handle{nullptr, qdqCompilerDestroy};
};

struct Comparison {
  Comparison(std::vector<Program> sources, const OptionalText &autocast,
             const Artifact &artifact, int numThreads, nb::callable fallback)
      : programs(std::move(sources)) {
    QdqComparison *comparison = nullptr;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqComparisonCreate(programs.exported.data(),
                                 programs.exported.size(), getText(autocast),
                                 artifact.handle.get(), options, &comparison);
    });
    handle.reset(comparison);
  }

  void add(const Arrays &arrays, bool findsEffects, int numThreads,
           nb::callable fallback) const {
    std::vector<QdqTensor> batch = borrow(arrays);
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqComparisonAdd(handle.get(), batch.data(), batch.size(),
                              findsEffects, options);
    });
  }

  std::string describe() const {
    std::vector<std::string> text;
    check(qdqComparisonPrint(handle.get(), appendText, &text));
    return text.at(0);
  }

  Programs programs;
  Owned<QdqComparison> handle{nullptr, qdqComparisonDestroy};
};
} // namespace

static Artifact moveArtifact(const Artifact &artifact,
                             const std::string &device, int numThreads,
                             nb::callable fallback) {
  QdqArtifact *moved = nullptr;
  Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
    return qdqArtifactMove(artifact.handle.get(), device.c_str(), options,
                           &moved);
  });
  return Artifact(moved);
}

static Artifact completeArtifact(const Artifact &artifact) {
  QdqArtifact *whole = nullptr;
  Run(1, {})([&](const QdqRunOptions *) {
    return qdqArtifactComplete(artifact.handle.get(), &whole);
  });
  return Artifact(whole);
}

static std::string describeStorage(const Artifact &artifact) {
  std::vector<std::string> text;
  check(qdqArtifactDescribeStorage(artifact.handle.get(), appendText, &text));
  return text.at(0);
}

static std::vector<std::string> findFaults(const std::string &graph,
                                           const OptionalText &autocast) {
  QdqExportedProgram program = {graph.c_str(), nullptr, 0, false};
  std::vector<std::string> faults;
  check(qdqCheck(&program, getText(autocast), appendText, &faults));
  return faults;
}

/// Runs Python's signal handlers, and keeps what one raises for `check`.
static bool isInterrupted() {
  nb::gil_scoped_acquire acquire;
  if (!raisedByHook && PyErr_CheckSignals() != 0)
    raisedByHook = std::make_exception_ptr(nb::python_error());
  return raisedByHook != nullptr;
}

void defineCompiler(nb::module_ &module, nb::class_<Artifact> artifact) {
  qdqSetInterruptCheck(isInterrupted);
  qdqSetProgressReport(reportProgress);
  module.def("check", findFaults, nb::arg(), nb::arg().none());
  module.def("is_preset", [](const nb::bytes &recipe) {
    return qdqIsPreset(recipe.c_str());
  });
  module.def("check_recipe", [](const nb::bytes &recipe) {
    check(qdqCheckRecipe(recipe.c_str()));
  });
  artifact.def("move", moveArtifact)
      .def("complete", completeArtifact)
      .def("describe_storage", describeStorage);

  nb::class_<Compiler>(module, "Compiler")
      .def(nb::init<std::vector<Program>, size_t,
                    const std::optional<nb::bytes> &, const OptionalText &,
                    const OptionalText &>(),
           nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg().none())
      .def("needs_calibration",
           [](const Compiler &compiler) {
             return qdqCompilerNeedsCalibration(compiler.handle.get());
           })
      .def("wants_synthetic_data",
           [](const Compiler &compiler) {
             return qdqCompilerWantsSyntheticData(compiler.handle.get());
           })
      .def("mark_synthetic",
           [](const Compiler &compiler) {
             qdqCompilerMarkSynthetic(compiler.handle.get());
           })
      .def("call_spec",
           [](const Compiler &compiler) {
             return qdqCompilerGetCallSpec(compiler.handle.get());
           })
      .def("describe_layers", &Compiler::describeLayers)
      .def("calibrate", &Compiler::calibrate)
      .def("finish", &Compiler::finish)
      .def("plan_training", &Compiler::planTraining)
      .def_ro("warnings", &Compiler::warnings);

  nb::class_<Comparison>(module, "Comparison")
      .def(nb::init<std::vector<Program>, const OptionalText &,
                    const Artifact &, int, nb::callable>(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg())
      .def("call_spec",
           [](const Comparison &comparison) {
             return qdqComparisonGetCallSpec(comparison.handle.get());
           })
      .def("add", &Comparison::add)
      .def("describe", &Comparison::describe);
}
