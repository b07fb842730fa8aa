//===- GenerationGpu.cpp - The tensors of generation, on a GPU ------------===//

#include "GenerationGpu.h"

#include <cstring>

using namespace qdqrt;

std::unique_ptr<GenerationGpu> GenerationGpu::create(ModelState &model) {
  if (model.entryPoints.count(kArgmaxSymbol) == 0 ||
      model.signature.state.empty())
    return nullptr;
  return std::make_unique<GenerationGpu>(model,
                                         model.signature.state[0].device);
}

StateMemory GenerationGpu::getMemory() {
  return {
      device,
      [this](size_t size) { return getQueue().allocateForModel(device, size); },
      [this](const std::vector<StateMemory::Run> &runs) {
        GpuQueue queue = getQueue();
        for (const auto &[to, from, size] : runs)
          queue.copy(to, device, from, device, size);
        // The source may be freed next, and the next call be on another stream.
        queue.finish();
      }};
}

Tensor GenerationGpu::upload(const TensorType &type, const void *data) {
  GpuQueue queue = getQueue();
  Tensor tensor{type, queue.allocate(device, type.getByteSize()), device};
  queue.copy(tensor.bytes.data(), device, data, kHost, tensor.bytes.size());
  return tensor;
}

void GenerationGpu::download(const Tensor &tensor, void *to) {
  getQueue().copy(to, kHost, tensor.bytes.data(), device, tensor.bytes.size());
}

/// An input on the host is copied over.
Tensor GenerationGpu::run(const char *symbol,
                          const std::vector<const Tensor *> &inputs,
                          TensorType result, const RunOptions &options) {
  Entry entry{symbol, symbol, {}, {Port{{"", std::move(result), device}}}};
  for (const Tensor *input : inputs)
    entry.inputs.push_back(Port{{"", input->type, device}});
  std::vector<Tensor> outputs(1);
  callInPlace(model, entry, inputs, options, outputs, /*capacity=*/0);
  return outputs[0];
}

Tensor GenerationGpu::extendMask(const Tensor &mask,
                                 const RunOptions &options) {
  return run(kExtendMaskSymbol, {&mask}, mask.type, options);
}

std::vector<int64_t> GenerationGpu::choose(Tensor logits,
                                           const std::vector<int64_t> &banned,
                                           const Sampling *sampling,
                                           const RunOptions &options) {
  auto apply = [&](const char *symbol, DType dtype, auto settings) {
    Tensor given = Tensor::borrow(
        {dtype, {static_cast<int64_t>(settings.size())}}, settings.data());
    logits = run(symbol, {&logits, &given}, logits.type, options);
  };
  if (!banned.empty())
    apply(kBanSymbol, DType::I64, banned);
  if (sampling && sampling->topK > 0 && sampling->topK < logits.type.shape[1])
    apply(kTopKSymbol, DType::I64, std::vector{sampling->topK});
  if (sampling && sampling->topP < 1)
    apply(kTopPSymbol, DType::F32,
          std::vector{sampling->temperature, sampling->topP});
  if (sampling) {
    uint32_t bits = 0;
    std::memcpy(&bits, &sampling->temperature, sizeof(bits));
    apply(kPerturbSymbol, DType::I64,
          std::vector<int64_t>{static_cast<int64_t>(sampling->seed), bits});
  }
  std::vector<int64_t> tokens(logits.type.shape[0]);
  download(run(kArgmaxSymbol, {&logits}, {DType::I64, {kDynamicSize}}, options),
           tokens.data());
  return tokens;
}
