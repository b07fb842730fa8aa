//===- Native.cpp - The C API, for Python ---------------------------------===//
//
// Tensors cross as DLPack, so the extension depends on no build of PyTorch.
//
//===----------------------------------------------------------------------===//

#include "Run.h"
#include "qdq-c/Decoder.h"

#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>
#include <future>

static nb::capsule own(QdqOutputs *outputs) {
  return {outputs, [](void *pointer) noexcept {
            qdqOutputsDestroy(static_cast<QdqOutputs *>(pointer));
          }};
}

namespace {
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

  void setContext(const Arrays &arrays) {
    Turn turn = takeTurn();
    std::vector<QdqTensor> tensors = borrow(arrays);
    check(qdqDecoderSetContext(handle.get(), tensors.data(), tensors.size()));
  }

  void setWindow(int64_t count) {
    Turn turn = takeTurn();
    check(qdqDecoderSetWindow(handle.get(), count));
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

  std::vector<int64_t>
  readSampling(std::vector<int64_t> tokens, const std::vector<int64_t> &banned,
               const std::tuple<float, int64_t, float> &settings, uint64_t seed,
               int numThreads, nb::callable fallback) {
    auto [temperature, topK, topP] = settings;
    QdqSampling sampling = {temperature, topK, topP, seed};
    Turn turn = takeTurn();
    Run(numThreads, std::move(fallback))([&](const QdqRunOptions *options) {
      return qdqDecoderReadSampling(handle.get(), tokens.data(), tokens.size(),
                                    banned.data(), banned.size(), &sampling,
                                    options);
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

} // namespace

static std::vector<uint64_t> computeChecksums(const std::vector<Array> &arrays,
                                              int numThreads) {
  // A thread takes as long to start as to read this much.
  constexpr size_t kLeastBytesPerThread = 1 << 20;
  nb::gil_scoped_release unlocked;
  std::vector<uint64_t> checksums(arrays.size());
  std::atomic<size_t> numTaken = 0;
  auto work = [&] {
    for (size_t i = numTaken++; i < arrays.size(); i = numTaken++)
      checksums[i] = XXH3_64bits(arrays[i].data(), arrays[i].nbytes());
  };
  size_t numBytes = 0;
  for (const Array &array : arrays)
    numBytes += array.nbytes();
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 <
         std::min({static_cast<size_t>(numThreads), arrays.size(),
                   numBytes / kLeastBytesPerThread}))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  helpers.clear();
  return checksums;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro decides.
NB_MODULE(_native, module) {
  defineCompiler(module, defineArtifact(module));
  definePt2(module);
  defineTraining(module);

  module.def("checksums", computeChecksums);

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
      .def("read_sampling", &Decoder::readSampling)
      .def("set_context", &Decoder::setContext)
      .def("set_window", &Decoder::setWindow)
      .def("length", &Decoder::getLength)
      .def("vocabulary_size", &Decoder::getVocabularySize)
      .def("read", &Decoder::read, nb::arg(), nb::arg(), nb::arg(),
           nb::arg().noconvert(), nb::arg(), nb::arg());
}
