//===- GenerationGpu.h - The tensors of generation, on a GPU ----*- C++ -*-===//

#ifndef QDQ_LIB_RUNTIME_GENERATIONGPU_H
#define QDQ_LIB_RUNTIME_GENERATIONGPU_H

#include "Call.h"
#include "qdq/Runtime/Generation.h"

namespace qdqrt {

/// Moves the little that has to pass between the host and a GPU that keeps a
/// model's state, and runs the entries of `kGenerationSymbols` there.
class GenerationGpu {
public:
  /// Null unless the model's code appends to its state in place.
  static std::unique_ptr<GenerationGpu> create(ModelState &model);
  GenerationGpu(ModelState &model, int device) : model(model), device(device) {}

  StateMemory getMemory();
  Tensor upload(const TensorType &type, const void *data);
  /// Waits for all that came before.
  void download(const Tensor &tensor, void *to);

  Tensor extendMask(const Tensor &mask, const RunOptions &options);
  /// The likeliest tokens, or a sample of them.
  std::vector<int64_t> choose(Tensor logits, const std::vector<int64_t> &banned,
                              const Sampling *sampling,
                              const RunOptions &options);

private:
  /// For copies alone, which need no workspace.
  GpuQueue getQueue() { return {model.gpus, model.hooks, workspaces}; }
  Tensor run(const char *symbol, const std::vector<const Tensor *> &inputs,
             TensorType result, const RunOptions &options);

  ModelState &model;
  int device;
  std::map<int, GpuWorkspace> workspaces;
};

} // namespace qdqrt

#endif // QDQ_LIB_RUNTIME_GENERATIONGPU_H
