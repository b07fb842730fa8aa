//===- Training.cpp - Plans and kernels, for Python -----------------------===//

#include "qdq-c/Training.h"
#include "Native.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

/// The fields of `QdqFusedOptions`.
using FusedSpec =
    std::tuple<QdqParamSource, int, int64_t, int64_t, bool, float, bool>;
/// The kind, the format, the dtype, the block, and whether it is symmetric.
using KernelSpec =
    std::tuple<QdqKernelKind, nb::bytes, int, std::vector<int64_t>, bool,
               std::optional<FusedSpec>>;

static QdqKernelOptions getOptions(const KernelSpec &spec) {
  const auto &[kind, format, dtype, block, symmetric, fused] = spec;
  auto [source, result, length, rotation, hasMask, momentum, skipsOverflow] =
      fused.value_or(FusedSpec());
  return {kind,
          format.c_str(),
          static_cast<QdqDType>(dtype),
          block.size(),
          block.data(),
          symmetric,
          {source, static_cast<QdqDType>(result), length, rotation, hasMask,
           momentum, skipsOverflow}};
}

static Artifact compileKernel(const KernelSpec &spec, int device) {
  QdqKernelOptions options = getOptions(spec);
  QdqArtifact *artifact = nullptr;
  check(withoutGIL(
      [&] { return qdqKernelCompile(&options, device, &artifact); }));
  return Artifact(artifact);
}

namespace {
struct Kernel {
  Kernel(const KernelSpec &spec, int device) {
    QdqKernelOptions options = getOptions(spec);
    QdqKernel *kernel = nullptr;
    check(withoutGIL([&] {
      return qdqKernelCreateOnDevice(&options, device,
                                     getHooks(device != QdqHost), &kernel);
    }));
    handle.reset(kernel);
  }

  /// Asks the tensors for their addresses here, which Python does slowly.
  void run(const std::vector<int64_t> &shape, const nb::list &inputs,
           const nb::list &outputs, int numThreads) const {
    std::vector<void *> data;
    data.reserve(inputs.size() + outputs.size());
    for (const nb::list *tensors : {&inputs, &outputs})
      for (nb::handle tensor : *tensors)
        data.push_back(
            toPointer(nb::cast<uintptr_t>(tensor.attr(getAddress)())));
    QdqRunOptions options = {numThreads, nullptr, nullptr};
    check(withoutGIL([&] {
      return qdqKernelRun(handle.get(), shape.data(), data.data(), data.size(),
                          &options);
    }));
  }

  void runTensors(const std::vector<View> &views, int numThreads) const {
    std::vector<QdqTensor> tensors;
    tensors.reserve(views.size());
    for (const View &view : views)
      tensors.push_back(borrow(view));
    QdqRunOptions options = {numThreads, nullptr, nullptr};
    check(withoutGIL([&] {
      return qdqKernelRunTensors(handle.get(), tensors.data(), tensors.size(),
                                 &options);
    }));
  }

  Owned<QdqKernel> handle{nullptr, qdqKernelDestroy};
  nb::object getAddress = nb::steal(PyUnicode_InternFromString("data_ptr"));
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

static std::pair<float, float>
chooseRange(const nb::ndarray<const int64_t, nb::shape<65536>, nb::c_contig,
                              nb::device::cpu> &counts,
            uint32_t method, double percentile, int64_t numSteps,
            bool isSymmetric) {
  QdqClipping clipping = {method, percentile, numSteps, isSymmetric};
  float range[2] = {};
  check(qdqHistogramChooseRange(counts.data(), &clipping, range));
  return {range[0], range[1]};
}

static std::string describeFormat(const nb::bytes &format) {
  std::vector<std::string> text;
  check(qdqFormatDescribe(format.c_str(), appendText, &text));
  return text.at(0);
}

static std::string describeMaseQuantizer(const nb::bytes &name,
                                         const std::string &parameters,
                                         size_t rank) {
  std::vector<std::string> text;
  check(qdqMaseQuantizerDescribe(name.c_str(), parameters.c_str(), rank,
                                 appendText, &text));
  return text.at(0);
}

void defineTraining(nb::module_ &module) {
  // Kernels last as long as PyTorch's operators, which outlive the interpreter.
  nb::set_leak_warnings(false);
  module.def("plan_training", planTraining);
  module.def("has_lowering", qdqHasLowering);
  module.def("compile_kernel", compileKernel);
  module.def("code_range", getCodeRange);
  module.def("choose_range", chooseRange);
  module.def("describe_format", describeFormat);
  module.def("describe_mase_quantizer", describeMaseQuantizer);

  nb::enum_<QdqParamSource>(module, "ParamSource", nb::is_arithmetic())
      .value("GIVEN", QdqParamsGiven)
      .value("BLOCKS", QdqParamsOfBlocks)
      .value("RANGE", QdqParamsOfRange)
      .value("OBSERVED", QdqParamsObserved);
  nb::enum_<QdqKernelKind>(module, "KernelKind", nb::is_arithmetic())
      .value("FAKE_QUANT", QdqKernelFakeQuant)
      .value("FAKE_QUANT_WITH_MASK", QdqKernelFakeQuantWithMask)
      .value("MASK_GRADIENT", QdqKernelMaskGradient)
      .value("GRADIENT", QdqKernelGradient)
      .value("GRADIENT_WITH_SCALE", QdqKernelGradientWithScale)
      .value("FIND_RANGE", QdqKernelFindRange)
      .value("OBSERVE", QdqKernelObserve)
      .value("ROUND_BLOCKS", QdqKernelRoundBlocks)
      .value("ROUND_BLOCKS_GRADIENT", QdqKernelRoundBlocksGradient)
      .value("ROUND_TO_WIDTHS", QdqKernelRoundToWidths)
      .value("WIDTHS_GRADIENT", QdqKernelWidthsGradient)
      .value("TRACK_WIDTH", QdqKernelTrackWidth)
      .value("TO_INDICES", QdqKernelToIndices)
      .value("FROM_INDICES", QdqKernelFromIndices)
      .value("ENTROPY", QdqKernelEntropy)
      .value("ENTROPY_GRADIENT", QdqKernelEntropyGradient)
      .value("PACK_4BIT", QdqKernelPack4Bit)
      .value("UNPACK_4BIT", QdqKernelUnpack4Bit)
      .value("COMPRESS_SCALES", QdqKernelCompressScales)
      .value("EXPAND_SCALES", QdqKernelExpandScales)
      .value("ROTATE", QdqKernelRotate)
      .value("FUSED", QdqKernelFused)
      .value("FUSED_GRADIENT", QdqKernelFusedGradient)
      .value("LINEAR_4BIT", QdqKernelLinear4Bit)
      .value("LINEAR_4BIT_GRADIENT", QdqKernelLinear4BitGradient);

  nb::class_<Kernel>(module, "Kernel")
      .def(nb::init<const KernelSpec &, int>())
      .def("run", &Kernel::run)
      .def("run_tensors", &Kernel::runTensors);
}
