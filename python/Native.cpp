//===- Native.cpp - The C API, for Python ---------------------------------===//
//
// Tensors cross as DLPack, so the extension depends on no build of PyTorch.
//
//===----------------------------------------------------------------------===//

#include "Native.h"
#include "qdq-c/Decoder.h"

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

static nb::capsule own(QdqOutputs *outputs) {
  return {outputs, [](void *pointer) noexcept {
            qdqOutputsDestroy(static_cast<QdqOutputs *>(pointer));
          }};
}

//===----------------------------------------------------------------------===//
// Models and their compiler
//===----------------------------------------------------------------------===//

namespace {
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
      raisedByHook = std::current_exception();
    }
    return !raisedByHook;
  }

  nb::callable fallback;
  QdqRunOptions options;
};

struct Model {
  Model(const Artifact &artifact, bool sharesGpus, int numThreads,
        nb::callable fallback) {
    QdqModel *model = nullptr;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqModelCreateWithHooks(artifact.handle.get(), options,
                                     getHooks(sharesGpus), &model);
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
    nb::capsule owner = own(outputs);
    nb::list tensors;
    for (size_t index = 0; index < qdqOutputsGetCount(outputs); ++index)
      tensors.append(share(qdqOutputsGet(outputs, index), owner));
    return tensors;
  }

  /// Each input comes with its device. An output on a GPU is its bytes, its
  /// dtype and its sizes.
  nb::list
  runOnDevices(const std::map<std::string, std::tuple<View, int>> &views,
               int numThreads, nb::callable fallback) const {
    std::vector<QdqTensor> inputs;
    std::vector<int> devices;
    for (const auto &[name, placed] : views) {
      inputs.push_back(borrow(std::get<View>(placed), name.c_str()));
      devices.push_back(std::get<int>(placed));
    }
    QdqOutputs *outputs = nullptr;
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqModelRunOnDevices(handle.get(), inputs.data(), devices.data(),
                                  inputs.size(), options, &outputs);
    });
    nb::capsule owner = own(outputs);
    nb::list tensors;
    for (size_t index = 0; index < qdqOutputsGetCount(outputs); ++index) {
      QdqTensor output = qdqOutputsGet(outputs, index);
      if (qdqOutputsGetDevice(outputs, index) == QdqHost)
        tensors.append(share(output, owner));
      else
        tensors.append(nb::make_tuple(
            getBuffer(output.data), static_cast<int>(output.dtype),
            std::vector(output.shape, output.shape + output.rank)));
    }
    return tensors;
  }

  Owned<QdqModel> handle{nullptr, qdqModelDestroy};
};

struct Decoder {
  using Turn = Owned<bool>;
  using Integers =
      nb::ndarray<const int64_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>;
  using Logits = nb::ndarray<float, nb::ndim<2>, nb::c_contig, nb::device::cpu>;

  explicit Decoder(const Model &model) : model(nb::find(model)) {
    QdqDecoder *decoder = nullptr;
    check(qdqDecoderCreate(model.handle.get(), &decoder));
    handle.reset(decoder);
  }

  Decoder(const Decoder &source, const std::vector<int64_t> &sequences)
      : model(source.model) {
    QdqDecoder *decoder = nullptr;
    check(withoutGIL([&] {
      return qdqDecoderSelect(source.handle.get(), sequences.data(),
                              sequences.size(), &decoder);
    }));
    handle.reset(decoder);
  }

  int64_t getLength() const { return qdqDecoderGetLength(handle.get()); }
  int64_t getVocabularySize() const {
    return qdqDecoderGetVocabularySize(handle.get());
  }

  void read(const Integers &ids, const Integers &positions,
            const Integers &mask, const Logits &logits, int numThreads,
            nb::callable fallback) {
    int64_t batch = ids.shape_ptr()[0], count = ids.shape_ptr()[1];
    auto fits = [&](const auto &array, int64_t width) {
      return array.shape_ptr()[0] == batch && array.shape_ptr()[1] == width;
    };
    Turn turn = takeTurn();
    if (!fits(positions, count) || !fits(mask, getLength() + count) ||
        !fits(logits, getVocabularySize()))
      throw nb::value_error("the sizes of the step's inputs do not agree");
    QdqTokens tokens = {batch, count, ids.data(), positions.data(),
                        mask.data()};
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqDecoderRead(handle.get(), &tokens, logits.data(), options);
    });
  }

  std::vector<int64_t> readGreedily(std::vector<int64_t> tokens,
                                    const std::vector<int64_t> &banned,
                                    int numThreads, nb::callable fallback) {
    Turn turn = takeTurn();
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqDecoderReadGreedily(handle.get(), tokens.data(), tokens.size(),
                                    banned.data(), banned.size(), options);
    });
    return tokens;
  }

  /// The size of a mask holds only as long as nobody else reads.
  Turn takeTurn() {
    if (std::exchange(isReading, true))
      throw nb::value_error("another call is using this cache");
    return {&isReading, [](bool *flag) { *flag = false; }};
  }

  /// Keeps it alive.
  nb::object model;
  Owned<QdqDecoder> handle{nullptr, qdqDecoderDestroy};
  /// The GIL guards it.
  bool isReading = false;
};

struct Compiler {
  /// The last `numSteps` of `sources` are those of generation.
  Compiler(std::vector<Program> sources, size_t numSteps,
           const std::optional<nb::bytes> &recipe, const OptionalText &device,
           const OptionalText &autocast)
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
    size_t numCalls = exported.size() - numSteps;
    QdqCompiler *compiler = nullptr;
    check(qdqCompilerCreateWithSteps(
        exported.data(), numCalls, exported.data() + numCalls, numSteps,
        &options, appendText, &warnings, &compiler));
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

  defineArtifact(module).def("move", moveArtifact);

  nb::class_<Model>(module, "Model")
      .def(nb::init<const Artifact &, bool, int, nb::callable>())
      .def("run", &Model::run)
      .def("run_on_devices", &Model::runOnDevices)
      .def("instruction_set", [](const Model &model) {
        return qdqModelGetInstructionSet(model.handle.get());
      });

  nb::class_<Decoder>(module, "Decoder")
      .def(nb::init<const Model &>())
      .def(nb::init<const Decoder &, const std::vector<int64_t> &>())
      .def("read_greedily", &Decoder::readGreedily)
      .def("length", &Decoder::getLength)
      .def("vocabulary_size", &Decoder::getVocabularySize)
      .def("read", &Decoder::read, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().noconvert(), nb::arg(), nb::arg());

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
      .def("call_spec",
           [](const Compiler &compiler) {
             return qdqCompilerGetCallSpec(compiler.handle.get());
           })
      .def("calibrate", &Compiler::calibrate)
      .def("finish", &Compiler::finish)
      .def_ro("warnings", &Compiler::warnings);
}
