//===- Native.cpp - The C API, for Python ---------------------------------===//
//
// Tensors cross as DLPack, so the extension depends on no build of PyTorch.
//
//===----------------------------------------------------------------------===//

#include "Native.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

using Array = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using Arrays = std::map<std::string, Array>;
using Torch = nb::ndarray<nb::pytorch>;
/// The graph, its tensors, and whether its ranges are exact.
using Program = std::tuple<std::string, Arrays, bool>;

using OptionalText = std::optional<std::string>;

template <typename Text>
static const char *getText(const std::optional<Text> &text) {
  return text ? text->c_str() : nullptr;
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

static nb::dlpack::dtype getDLPackType(int dtype) {
  using Code = nb::dlpack::dtype_code;
  constexpr std::pair<Code, uint8_t> kTypes[] = {
      {Code::Bool, 8},   {Code::UInt, 8},    {Code::Int, 8},
      {Code::Int, 16},   {Code::Int, 32},    {Code::Int, 64},
      {Code::Float, 16}, {Code::Bfloat, 16}, {Code::Float, 32},
      {Code::Float, 64}};
  return {static_cast<uint8_t>(kTypes[dtype].first), kTypes[dtype].second, 1};
}

static std::vector<QdqTensor> borrow(const Arrays &arrays) {
  std::vector<QdqTensor> tensors;
  for (const auto &[name, array] : arrays) {
    int dtype = QdqDTypeBool;
    while (getDLPackType(dtype) != array.dtype())
      if (++dtype > QdqDTypeF64)
        throw nb::type_error(
            ("'" + name + "' has a dtype that QDQ lacks").c_str());
    tensors.push_back({name.c_str(), static_cast<QdqDType>(dtype), array.ndim(),
                       array.shape_ptr(), const_cast<void *>(array.data())});
  }
  return tensors;
}

/// A PyTorch tensor on the same memory, which `owner` keeps alive.
static nb::object share(const QdqTensor &tensor, nb::handle owner) {
  std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.rank);
  return Torch(tensor.data, shape.size(), shape.data(), owner, nullptr,
               getDLPackType(tensor.dtype), nb::device::cpu::value)
      .cast(nb::rv_policy::reference);
}

namespace {
/// The options of one call, and what its fallbacks raised.
class Run {
public:
  Run(int numThreads, nb::callable fallback)
      : fallback(std::move(fallback)), options{numThreads, runFallback, this} {}

  /// `call` gets the options.
  template <typename Call>
  void operator()(Call call) {
    Owned<QdqError> error(withoutGIL([&] { return call(&options); }),
                          qdqErrorDestroy);
    if (raised)
      std::rethrow_exception(raised);
    check(error.release());
  }

private:
  static bool runFallback(const char *call, const QdqTensor *inputs,
                          size_t numInputs, const QdqTensor *outputs,
                          size_t numOutputs, void *userData) {
    auto &run = *static_cast<Run *>(userData);
    nb::gil_scoped_acquire acquire;
    auto shareAll = [](const QdqTensor *tensors, size_t count) {
      nb::list list;
      for (size_t index = 0; index < count; ++index)
        list.append(share(tensors[index], nb::handle()));
      return list;
    };
    try {
      run.fallback(call, shareAll(inputs, numInputs),
                   shareAll(outputs, numOutputs));
    } catch (...) {
      run.raised = std::current_exception();
    }
    return !run.raised;
  }

  nb::callable fallback;
  QdqRunOptions options;
  std::exception_ptr raised;
};

//===----------------------------------------------------------------------===//
// Classes
//===----------------------------------------------------------------------===//

struct Artifact {
  explicit Artifact(QdqArtifact *artifact)
      : handle(artifact, qdqArtifactDestroy) {}

  static Artifact read(const nb::bytes &folder) {
    QdqArtifact *artifact = nullptr;
    const char *path = folder.c_str();
    check(withoutGIL([&] { return qdqArtifactRead(path, &artifact); }));
    return Artifact(artifact);
  }

  static Artifact create(const std::map<std::string, nb::bytes> &contents) {
    std::vector<QdqFile> files;
    files.reserve(contents.size());
    for (const auto &[name, bytes] : contents)
      files.push_back({name.c_str(), bytes.c_str(), bytes.size()});
    QdqArtifact *artifact = nullptr;
    check(qdqArtifactCreate(files.data(), files.size(), &artifact));
    return Artifact(artifact);
  }

  void write(const nb::bytes &folder) const {
    const char *path = folder.c_str();
    check(withoutGIL([&] { return qdqArtifactWrite(handle.get(), path); }));
  }

  std::map<std::string, QdqFile> getFiles() const {
    std::map<std::string, QdqFile> files;
    for (size_t index = 0; index < qdqArtifactGetNumFiles(handle.get());
         ++index) {
      QdqFile file = qdqArtifactGetFile(handle.get(), index);
      files[file.name] = file;
    }
    return files;
  }

  std::map<std::string, size_t> getFileSizes() const {
    std::map<std::string, size_t> sizes;
    for (const auto &[name, file] : getFiles())
      sizes[name] = file.size;
    return sizes;
  }

  nb::bytes readFile(const std::string &name) const {
    QdqFile file = getFiles().at(name);
    return nb::bytes(file.data, file.size);
  }

  std::string printIR() const {
    std::string text;
    check(qdqArtifactPrintIR(
        handle.get(),
        [](const char *part, size_t size, void *into) {
          static_cast<std::string *>(into)->append(part, size);
        },
        &text));
    return text;
  }

  Owned<QdqArtifact> handle;
};

struct Model {
  Model(const Artifact &artifact, int numThreads, nb::callable fallback) {
    QdqModel *model = nullptr;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqModelCreate(artifact.handle.get(), options, &model);
    });
    handle.reset(model);
  }

  nb::list run(const Arrays &arrays, int numThreads,
               nb::callable fallback) const {
    std::vector<QdqTensor> inputs = borrow(arrays);
    QdqOutputs *outputs = nullptr;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqModelRun(handle.get(), inputs.data(), inputs.size(), options,
                         &outputs);
    });
    nb::capsule owner(outputs, [](void *pointer) noexcept {
      qdqOutputsDestroy(static_cast<QdqOutputs *>(pointer));
    });
    nb::list tensors;
    for (size_t index = 0; index < qdqOutputsGetCount(outputs); ++index)
      tensors.append(share(qdqOutputsGet(outputs, index), owner));
    return tensors;
  }

  Owned<QdqModel> handle{nullptr, qdqModelDestroy};
};

struct Compiler {
  Compiler(std::vector<Program> sources, const std::optional<nb::bytes> &recipe,
           const OptionalText &device, const OptionalText &autocast)
      : programs(std::move(sources)) {
    std::vector<std::vector<QdqTensor>> tensors;
    std::vector<QdqExportedProgram> exported;
    for (const auto &[json, arrays, hasExactRanges] : programs) {
      tensors.push_back(borrow(arrays));
      exported.push_back(
          {json.c_str(), tensors.back().data(), arrays.size(), hasExactRanges});
    }
    QdqCompilerOptions options = {getText(recipe), getText(device),
                                  getText(autocast)};
    QdqCompiler *compiler = nullptr;
    check(qdqCompilerCreateWithOptions(exported.data(), exported.size(),
                                       &options, appendText, &warnings,
                                       &compiler));
    handle.reset(compiler);
  }

  void calibrate(const Arrays &arrays, int numThreads,
                 nb::callable fallback) const {
    std::vector<QdqTensor> batch = borrow(arrays);
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqCompilerCalibrate(handle.get(), batch.data(), batch.size(),
                                  options);
    });
  }

  Artifact finish(int numThreads, nb::callable fallback) const {
    QdqArtifact *artifact = nullptr;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqCompilerFinish(handle.get(), options, &artifact);
    });
    return Artifact(artifact);
  }

  /// Holds the weights, which the compiler only borrows.
  std::vector<Program> programs;
  std::vector<std::string> warnings;
  Owned<QdqCompiler> handle{nullptr, qdqCompilerDestroy};
};
} // namespace

static std::vector<std::string> findFaults(const std::string &graph,
                                           const OptionalText &autocast) {
  QdqExportedProgram program = {graph.c_str(), nullptr, 0, false};
  std::vector<std::string> faults;
  check(qdqCheck(&program, getText(autocast), appendText, &faults));
  return faults;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro decides.
NB_MODULE(_native, module) {
  module.def("check", findFaults, nb::arg(), nb::arg().none());
  defineTraining(module);

  nb::class_<Artifact>(module, "Artifact")
      .def_static("read", &Artifact::read)
      .def_static("create", &Artifact::create)
      .def("write", &Artifact::write)
      .def("file_sizes", &Artifact::getFileSizes)
      .def("read_file", &Artifact::readFile)
      .def("print_ir", &Artifact::printIR);

  nb::class_<Model>(module, "Model")
      .def(nb::init<const Artifact &, int, nb::callable>())
      .def("run", &Model::run)
      .def("instruction_set", [](const Model &model) {
        return qdqModelGetInstructionSet(model.handle.get());
      });

  nb::class_<Compiler>(module, "Compiler")
      .def(nb::init<std::vector<Program>, const std::optional<nb::bytes> &,
                    const OptionalText &, const OptionalText &>(),
           nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none())
      .def("needs_calibration",
           [](const Compiler &compiler) {
             return qdqCompilerNeedsCalibration(compiler.handle.get());
           })
      .def("call_spec",
           [](const Compiler &compiler) {
             return qdqCompilerGetCallSpec(compiler.handle.get());
           })
      .def("calibrate", &Compiler::calibrate)
      .def("finish", &Compiler::finish)
      .def_ro("warnings", &Compiler::warnings);
}
